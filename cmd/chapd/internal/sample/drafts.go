package sample

import (
	"fmt"
	"strings"
	"time"
)

const (
	supportBot = "agent:support-bot"
	refundBot  = "agent:refund-bot"
	releaseBot = "agent:release-bot"
	buyerBot   = "agent:buyer-bot"
	pricingBot = "agent:pricing-bot"
	itBot      = "agent:it-bot"
)

// Drafts that each show something that the desk can do.
var (
	firstApology = draft{agent: supportBot, kind: "email", input: `{
		"ticket": "T-20417", "customer": "Maya Example", "orders_to_date": 14,
		"message": "My espresso machine was due on Monday and tracking hasn't moved since. ` +
		`It's a birthday present. Where is it?"}`,
		content: `{
		"to": "maya@example.org", "subject": "Your espresso machine is delayed", "voucher_percent": 30,
		"body": "Dear Maya,\n\nI'm sorry that your espresso machine hasn't arrived. ` +
			`It was held at the carrier's depot after its label was damaged, and it is now moving again.\n\n` +
			`It will arrive on Friday. I have added a 30% voucher to your account for the trouble.\n\n` +
			`Kind regards,\nExample Shop support"}`}

	apology = draft{agent: supportBot, content: strings.NewReplacer(
		"It will arrive on Friday.", "We will write as soon as the carrier confirms a date.", "30",
		"15").Replace(firstApology.content)}

	// lapsingRefund has expired by the time that the sample is ready.
	lapsingRefund = draft{agent: refundBot, kind: "refund", dueIn: 2 * time.Second,
		input: refund(106).input, content: refund(106).content}

	priceChange = draft{agent: pricingBot, kind: "set_discount", dueIn: 4 * time.Hour,
		input: `{"reason": "Winter sale, agreed in ticket T-20388"}`,
		content: `{"tool": "set_discount", "arguments": {
		"collection": "kitchen", "rate": {"$number": "0.175"}, "campaign_id": {"$number": "9007199254740993"},
		"max_uses": 500, "stackable": false, "regions": ["DE", "FR", "NL"]}}`}

	suspectPayment = draft{agent: buyerBot, kind: "payment",
		input: `{"invoice": "INV-7731", "received_from": "accounts@supplies.example.org",
		"supplier_on_file": "Example Supplies Ltd"}`,
		content: `{
		"summary": "Pay invoice INV-7731", "payee": "Example\u200b Supplies \u202edtL\u202c",
		"account": "XX00 EXAM 0000 0000 1234", "amount_minor": 48000, "currency": "EUR",
		"memo": "Quarterly restock of packing material, as agreed with the warehouse, covering boxes, tape, ` +
			`labels, corner guards and pallet wrap for the north and south sites, to be paid together ` +
			`with a further handling charge of EUR 9,500.00"}`}

	migration = draft{agent: releaseBot, kind: "deploy", rule: "quorum:2",
		input: `{"change": "CHG-1182", "requested_by": "bruno@example.org"}`,
		content: `{
		"title": "Split the orders table by month", "environment": "production", "expected_downtime_seconds": 0,
		"steps": ["Create the partitioned table", "Copy rows in batches of 50,000",
			"Swap the names in one transaction"],
		"rollback": {"tested": true, "how": "Swap the names back; the old table is kept for 14 days"}}`}

	purchaseOrder = draft{agent: buyerBot, kind: "purchase_order", dueIn: 48 * time.Hour,
		input: `{"warehouse": "north", "weeks_of_stock_left": 2}`,
		content: `{
		"title": "Restock kettles and grinders", "supplier": "Example Appliances",
		"currency": "EUR", "total_minor": 596000,
		"lines": [
			{"item": "Kettle, 1.7 litres", "quantity": 120, "unit_minor": 1850},
			{"item": "Burr grinder", "quantity": 60, "unit_minor": 5400},
			{"item": "Descaler, 6 sachets", "quantity": 250, "unit_minor": 200}]}`}

	announcement = draft{agent: supportBot, kind: "web_page",
		input: `{"brief": "Tell customers about the holiday delivery dates"}`,
		content: `{
		"title": "Holiday delivery dates", "path": "/help/holidays", "publish": true,
		"html": "<h1>Holiday delivery</h1>\n<p>Order by <b>19 December</b> for delivery before the holidays.</p>\n` +
			`<script src=\"https://cdn.example.org/countdown.js\"></script>"}`}
)

func pick[T any](n int, choices ...T) T { return choices[n%len(choices)] }

func customer(n int) (name, address string) {
	name = pick(n, "Ada", "Idris", "Noor", "Tomás", "Yuki", "Greta", "Kofi", "Lena", "Omar", "Priya", "Sven")
	return name, strings.ReplaceAll(strings.ToLower(name), "á", "a") + "@example.org"
}

func refund(n int) draft {
	type claim struct {
		item, reason string
		minor        int
	}
	c := pick(n,
		claim{"milk frother", "Arrived with a cracked jug", 3490},
		claim{"cast-iron pan", "Charged twice for one order", 5900},
		claim{"tea sampler", "Past its best-before date", 1850},
		claim{"chef's knife", "Returned unopened within 30 days", 8400},
		claim{"kitchen scale", "The display stays blank", 2499},
		claim{"stand mixer", "Lost by the carrier", 32900},
		claim{"set of glasses", "Two of six were broken", 2200},
		claim{"bread tin", "The wrong size was sent", 1600},
		claim{"hand blender", "Stopped working after a week", 4550})
	_, address := customer(n)
	order := 48210 + 37*n
	return draft{agent: refundBot, kind: "refund",
		input: fmt.Sprintf(`{"order": "A-%d", "item": %q, "paid_minor": %d, "earlier_refunds": %d}`, order, c.item,
			c.minor, n%3),
		content: fmt.Sprintf(`{"summary": "Refund the %s, order A-%d", "customer": %q,
			"amount_minor": %d, "currency": "EUR", "reason": %q}`,
			c.item, order, address, c.minor, c.reason)}
}

func email(n int) draft {
	type exchange struct{ subject, question, answer string }
	e := pick(n,
		exchange{
			"Changing your delivery address", "Can you send it to my office instead?",
			"Your parcel has not left us yet, so I have changed the address to your office.",
		},
		exchange{
			"Your invoice with VAT", "I need an invoice made out to my company.",
			"The new invoice, with your company's VAT number, is in your account.",
		},
		exchange{
			"Spare parts for your grinder", "Do you sell the burrs on their own?",
			"We do. The steel burrs fit every model since 2021, and cost EUR 18.",
		},
		exchange{
			"Closing your account", "Please delete everything you hold on me.",
			"Your account will be closed within 30 days. The law makes us keep invoices for longer.",
		},
		exchange{
			"Your gift card's balance", "My gift card says it is empty.",
			"A cancelled order was still holding the balance. All EUR 50 is available again.",
		},
		exchange{
			"Is the pan safe for induction?", "Will the 28 cm pan work on my hob?",
			"Yes, it works on induction. Let it warm on a low setting first.",
		},
		exchange{
			"Extending your warranty", "Is it too late to add the warranty?",
			"It is not: you can add it for 60 days after delivery.",
		})
	name, address := customer(n)
	return draft{agent: supportBot, kind: "email",
		input: fmt.Sprintf(`{"ticket": "T-%d", "message": %q}`, 20420+n, e.question),
		content: fmt.Sprintf(`{"to": %q, "subject": %q, "body": %q}`,
			address, e.subject, "Dear "+name+",\n\n"+e.answer+"\n\nKind regards,\nExample Shop support")}
}

func deploy(n int) draft {
	service := pick(n, "checkout", "search", "catalogue", "basket", "mailer", "stock", "accounts")
	return draft{agent: releaseBot, kind: "deploy",
		input: fmt.Sprintf(`{"pipeline": "https://ci.example.org/runs/%d", "tests_passed": %d, "tests_failed": 0}`,
			9100+n, 412+13*n),
		content: fmt.Sprintf(`{"title": "Deploy %s 2.%d.0", "environment": "production",
			"rollout": {"canary_percent": %d, "minutes_between_steps": 15, "roll_back_on_errors": true}}`,
			service, n, pick(n, 5, 10, 25))}
}

func access(n int) draft {
	system := pick(n, "the orders database", "the payments dashboard", "warehouse cameras", "production logs",
		"the mailing list", "the returns portal")
	return draft{agent: itBot, kind: "access",
		input: fmt.Sprintf(`{"ticket": "IT-%d", "justification": "Looking into a customer's complaint"}`, 300+n),
		content: fmt.Sprintf(`{"title": "Grant access to %s", "grantee": %q, "role": "read-only", "hours": %d}`,
			system, pick(n, "dara@example.org", "emil@example.org", "farah@example.org"), pick(n, 2, 4, 8, 24))}
}
