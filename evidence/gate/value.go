package gate

import (
	"crypto/sha256"
	"fmt"
	"math"
	"math/big"
	"strconv"

	"github.com/cedar-policy/cedar-go"
)

// A numeral is a JSON number, as it was written.
type numeral string

const (
	decimalPlaces = 4
	// maxSetItems bounds the items of a set that are not strings. Their hashes
	// collide readily in Cedar, and building the set then takes quadratic time.
	maxSetItems = 256
)

// numberViews are the members of a request's context that hold the arguments.
// Each turns a number into a Cedar value if it can. Nothing is rounded unless
// the policy asks for it, and names the direction.
var numberViews = map[cedar.String]func(*big.Rat) (cedar.Value, bool){
	"arguments": func(n *big.Rat) (cedar.Value, bool) {
		if n.IsInt() {
			return cedar.Long(n.Num().Int64()), n.Num().IsInt64()
		}
		units, exact := floorUnits(n)
		value, fits := decimal(units)
		return value, exact && fits
	},
	"rounded_down": func(n *big.Rat) (cedar.Value, bool) {
		units, _ := floorUnits(n)
		return decimal(units)
	},
	"rounded_up": func(n *big.Rat) (cedar.Value, bool) {
		units, exact := floorUnits(n)
		if !exact {
			units.Add(units, big.NewInt(1))
		}
		return decimal(units)
	},
}

// floorUnits counts n in a decimal's smallest units, rounding down.
func floorUnits(n *big.Rat) (units *big.Int, exact bool) {
	units = new(big.Int).Mul(n.Num(), big.NewInt(int64(math.Pow10(decimalPlaces))))
	_, rest := units.DivMod(units, n.Denom(), new(big.Int))
	return units, rest.Sign() == 0
}

func decimal(units *big.Int) (cedar.Value, bool) {
	value, err := cedar.NewDecimal(units.Int64(), -decimalPlaces)
	return value, err == nil && units.IsInt64()
}

// A reading turns JSON into Cedar values. Cedar's own JSON form is no use for
// that: it would let an agent write entities and extension values.
type reading struct {
	number func(*big.Rat) (cedar.Value, bool)
	// lenient, if set, reads as many tools do: a key matches these names in any
	// case, and a number that is too precise becomes the nearest double.
	lenient spellings
}

func (r reading) value(node any) cedar.Value {
	switch node := node.(type) {
	case bool:
		return cedar.Boolean(node)
	case string:
		return cedar.String(node)
	case numeral:
		return r.numeral(string(node))
	case []any:
		return r.list(node)
	case []member:
		record := make(cedar.RecordMap, len(node))
		for _, m := range node {
			value := r.value(m.value)
			for _, name := range r.lenient.of(m.name) {
				record[name] = value
			}
		}
		return cedar.NewRecord(record)
	}
	return opaque("null")
}

func (r reading) list(items []any) cedar.Value {
	others := 0
	for _, item := range items {
		if _, isString := item.(string); !isString {
			others++
		}
	}
	if others > maxSetItems {
		return opaque(fmt.Sprintf("list %x", sha256.Sum256(fmt.Appendf(nil, "%#v", items))))
	}
	values := make([]cedar.Value, len(items))
	for i, item := range items {
		values[i] = r.value(item)
	}
	return cedar.NewSet(values...)
}

func (r reading) numeral(text string) cedar.Value {
	if value, ok := r.exactly(text); ok {
		return value
	}
	if r.lenient != nil {
		double, _ := strconv.ParseFloat(text, 64) // out of range is ±Inf, which is no number below
		if value, ok := r.exactly(strconv.FormatFloat(double, 'g', -1, 64)); ok {
			return value
		}
	}
	return opaque(text)
}

func (r reading) exactly(text string) (cedar.Value, bool) {
	// Exact arithmetic on a long numeral or a large exponent would take long.
	const longest = 100
	double, err := strconv.ParseFloat(text, 64)
	if err != nil || len(text) > longest || (double == 0 && text != "0") {
		return nil, false
	}
	n, ok := new(big.Rat).SetString(text)
	if !ok {
		return nil, false
	}
	return r.number(n)
}

// opaque stands for a value that Cedar has no type for. It equals only itself,
// and any other comparison is an error, which denies the call.
func opaque(text string) cedar.Value { return cedar.NewEntityUID("JSON", cedar.String(text)) }
