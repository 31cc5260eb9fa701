package desk_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"github.com/chapd/chapd/internal/fixture"
)

// patience is long because it is only ever spent by a test that fails.
const patience = 45 * time.Second

const enter, escape = "\r", "\x1b"

// insecureHost reaches loopback under a name that the browser does not trust.
const insecureHost = "desk.test"

// chromium is the package's one browser.
var chromium struct {
	sync.Mutex
	users int
	ctx   context.Context
	end   context.CancelFunc
}

// shareBrowser makes a test parallel, and keeps the browser until the last such test ends.
func shareBrowser(t *testing.T) {
	t.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil {
		fixture.Missing(t, "chromium on PATH")
	}
	check(t, holdBrowser(path))
	t.Cleanup(func() {
		chromium.Lock()
		defer chromium.Unlock()
		if chromium.users--; chromium.users == 0 {
			chromium.end()
		}
	})
	t.Parallel()
}

func holdBrowser(path string) error {
	chromium.Lock()
	defer chromium.Unlock()
	if chromium.users++; chromium.users > 1 {
		return nil
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WSURLReadTimeout(patience),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-component-update", true),
		// Each window would otherwise start a renderer for its address bar.
		chromedp.Flag("disable-features", "Translate,WebUIOmniboxPopup,WebUIOmniboxAimPopup"),
		chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP "+insecureHost+" 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	chromium.ctx, chromium.end = chromedp.NewExecAllocator(context.Background(), options...)
	chromium.ctx, _ = chromedp.NewContext(chromium.ctx)
	return chromedp.Do(chromium.ctx)
}

// A tab has storage of its own. Its methods wait for what they need, and end the
// test if it never comes. Any exception or breach of the content security policy
// fails the test too.
type tab struct {
	t      *testing.T
	ctx    context.Context
	visits int
}

func newTab(t *testing.T) *tab {
	t.Helper()
	ctx, cancel := chromedp.NewContext(chromium.ctx, chromedp.WithNewBrowserContext())
	console, done := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(done)
		for message, err := range console {
			if err != nil {
				return
			}
			// The browser notes each refused request, which the desk must and does handle.
			if message.Source != "network" && message.Type != "debug" {
				t.Errorf("console: %v", message)
			}
		}
	}()
	t.Cleanup(func() { cancel(); <-done })
	b := &tab{t: t, ctx: ctx}
	command(b, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	command(b, page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{Source: noteToasts})
	b.resize(1440, 900)
	return b
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func command[P, R any](b *tab, cmd cdp.Command[P, R], params P) R {
	b.t.Helper()
	result, err := chromedp.Call(b.ctx, cmd, params)
	check(b.t, err)
	return result
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	check(b.t, chromedp.Do(ctx, steps...))
}

// script makes JavaScript of a format and its arguments, which become JSON. In it,
// find(selector, text) is the first visible match that holds the text.
func script(format string, args ...any) string {
	literals := make([]any, len(args))
	for i, arg := range args {
		literals[i], _ = json.Marshal(arg)
	}
	return `(async () => {
		const find = (selector, text = "") => [...document.querySelectorAll(selector)].find((e) => e.checkVisibility() && e.innerText.includes(text));
		return ` + fmt.Sprintf(format, literals...) + `})()`
}

func evaluate[T any](b *tab, expression string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
	check(b.t, err)
	return value
}

// await returns the first value of the expression that is not T's zero.
func await[T comparable](b *tab, what, expression string) T {
	b.t.Helper()
	var zero T
	for deadline := time.Now().Add(patience); ; time.Sleep(25 * time.Millisecond) {
		value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
		if err == nil && value != zero {
			return value
		}
		if time.Now().After(deadline) {
			b.t.Fatalf("waited in vain for %s (%v). The page reads:\n%.3000s", what, err, evaluate[string](b, "document.body.innerText"))
		}
	}
}

// visit loads the page afresh.
func (b *tab) visit(url string) {
	b.t.Helper()
	b.visits++ // an address that differs only after the # would not load
	b.do(chromedp.Navigate(strings.Replace(url, "/#", fmt.Sprintf("/?%d#", b.visits), 1)))
}

func (b *tab) see(selector string, texts ...string) {
	b.t.Helper()
	for _, text := range append(texts, "") {
		await[bool](b, fmt.Sprintf("%q in %s", text, selector), script("!!find(%s, %s)", selector, text))
	}
}

func (b *tab) seeNo(selector, text string) {
	b.t.Helper()
	await[bool](b, fmt.Sprintf("no %q in %s", text, selector), script("!find(%s, %s)", selector, text))
}

// seeAll waits until the matches of the selector hold exactly these texts, in order.
func (b *tab) seeAll(selector string, texts ...string) {
	b.t.Helper()
	await[bool](b, fmt.Sprintf("%q as %s", texts, selector),
		script(`[...document.querySelectorAll(%s)].map((e) => e.innerText).join("|") === %s`, selector, strings.Join(texts, "|")))
}

func (b *tab) count(selector string, n int) {
	b.t.Helper()
	await[bool](b, fmt.Sprintf("%d of %s", n, selector), script("document.querySelectorAll(%s).length === %s", selector, n))
}

// click uses the mouse, once the element is enabled and nothing covers it. The
// page may move between aim and click: a click that misses is swallowed, and made again.
func (b *tab) click(selector, text string, options ...chromedp.MouseOption) {
	b.t.Helper()
	what := fmt.Sprintf("%q in %s to take a click", text, selector)
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		at := await[[2]float64](b, what, script(`((e) => {
			e.scrollIntoView({block: "center"});
			const box = e.getClientRects()[0], at = [box.x + box.width / 2, box.y + box.height / 2];
			if (!e.contains(document.elementFromPoint(...at)) || e.matches(":disabled")) return [0, 0];
			window.aim = new AbortController();
			for (const type of ["mousedown", "click"]) addEventListener(type, (event) => {
				if (!e.contains(event.target)) event.preventDefault(), event.stopPropagation();
				else if (type === "click") aim.abort("hit");
			}, {capture: true, signal: aim.signal});
			return at;
		})(find(%s, %s))`, selector, text))
		b.do(chromedp.MouseClickXY(at[0], at[1], options...))
		if evaluate[bool](b, `aim.abort(), aim.signal.reason === "hit"`) {
			return
		}
	}
	b.t.Fatalf("waited in vain for %s", what)
}

// noteToasts runs in every page, since a toast may be gone before a slow test looks.
const noteToasts = `window.toasted = [];
	new MutationObserver((changes) => {
		for (const {target, addedNodes} of changes) if (target.id === "toasts") toasted.push(...[...addedNodes].map((e) => e.textContent));
	}).observe(document, {childList: true, subtree: true})`

// seeToast waits for a toast with the text, later than the last that it saw.
func (b *tab) seeToast(text string) {
	b.t.Helper()
	await[bool](b, fmt.Sprintf("the toast %q", text), script("toasted.splice(0, toasted.findIndex((toast) => toast.includes(%s)) + 1).length > 0", text))
}

// resize waits until the page has the new size.
func (b *tab) resize(width, height int64) {
	b.t.Helper()
	b.do(chromedp.EmulateViewport(width, height))
	await[bool](b, "the new size", script("innerWidth === %s", width))
}

// press types as a keyboard does. chromedp.KeyEvent would insert a shortcut's
// character even though the page prevented that.
func (b *tab) press(keys string) {
	b.t.Helper()
	for key := range strings.SplitSeq(keys, "") {
		name := strings.NewReplacer(enter, "Enter", escape, "Escape").Replace(key)
		command(b, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: input.DispatchKeyEventTypeKeyDown, Key: name, Text: strings.Trim(key, escape)})
	}
}

func labelled(label string) string { return fmt.Sprintf("[aria-label=%q]", label) }

// write replaces the text of a field, in one step, so that the focus cannot move meanwhile.
func (b *tab) write(selector, text string) {
	b.t.Helper()
	await[bool](b, selector, script(`((e) => (e.focus(), e.select(), document.activeElement === e && document.execCommand("insertText", false, %s)))(find(%s))`, text, selector))
}

func (b *tab) value(selector string) string {
	b.t.Helper()
	b.see(selector)
	return evaluate[string](b, script("find(%s).value", selector))
}

func (b *tab) choose(label, value string) {
	b.t.Helper()
	await[bool](b, label, script(`((e) => (e.value = %s, e.dispatchEvent(new Event("input", {bubbles: true}))))(find(%s))`, value, labelled(label)))
}
