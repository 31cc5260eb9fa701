package index

import (
	"bytes"
	"iter"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/chapd/chapd/coordinator/store"
	"github.com/chapd/chapd/log"
)

const (
	// A word is found by its first minPrefix to maxPrefix letters.
	minPrefix = 3
	maxPrefix = 24
	// prefixBudget is the number of keys after which a text's further words are found only whole.
	prefixBudget = 100_000
	// minDigits is the shortest number that is found within a code such as ORD1042.
	minDigits = 3
)

// A keySet holds the keys of some words and facts. They are hashes, since PostgreSQL
// keeps a key in its index even after every row that had it is deleted.
type keySet struct {
	seed uint64
	keys map[int64]struct{}
}

// newKeySet returns an empty set. Each workspace has keys of its own, so that no search reads another's rows.
func newKeySet(workspace string) keySet {
	return keySet{hash(14695981039346656037, workspace+"\n"), map[int64]struct{}{}}
}

// hash continues an FNV-1a hash. hash/fnv would allocate for each word.
func hash(state uint64, text string) uint64 {
	for i := range len(text) {
		state = (state ^ uint64(text[i])) * 1099511628211
	}
	return state
}

func (s keySet) add(parts ...string) {
	state := s.seed
	for _, part := range parts {
		state = hash(state, part)
	}
	s.keys[int64(state*0x9E3779B97F4A7C15>>(64-store.KeyBits))] = struct{}{}
}

func (s keySet) list() []int64 {
	return slices.AppendSeq(make([]int64, 0, len(s.keys)), maps.Keys(s.keys))
}

// addFact adds a key that no word has.
func (s keySet) addFact(name, value string) { s.add(name, " ", value) }

// addPair adds two words that no space parts. So A-1042 finds that order and A1042, but not B-1042.
func (s keySet) addPair(first, second string) {
	if isDigit(rune(first[len(first)-1])) && isDigit(rune(second[0])) {
		s.add(first, "-", second)
	} else {
		s.add(first, second)
	}
}

// addQuery adds the keys that a text must have to hold each word of a query.
func (s keySet) addQuery(query string) {
	for term := range strings.FieldsSeq(fold(query)) {
		last, count := "", 0
		for word := range words(term) {
			if count++; count > 1 {
				s.addPair(last, word)
			}
			last = word
		}
		if count == 1 {
			s.add(last)
		}
	}
}

// addText adds every key by which a query can find a text, but parts of words only while the set has under limit keys.
func (s keySet) addText(text string, limit int) {
	for term := range strings.FieldsSeq(fold(text)) {
		last := ""
		for word := range words(term) {
			s.add(word)
			if last != "" {
				s.addPair(last, word)
			}
			if len(s.keys) < limit {
				s.addParts(word)
			}
			last = word
		}
	}
}

// addParts adds a word's leading letters, and the numbers within it.
func (s keySet) addParts(word string) {
	letters := 0
	for end, r := range word {
		if letters >= minPrefix {
			s.add(word[:end])
		}
		if letters++; letters > maxPrefix || isDigit(r) {
			break
		}
	}
	for number := range strings.FieldsFuncSeq(word, func(r rune) bool { return !isDigit(r) }) {
		if len(number) >= minDigits {
			s.add(number)
		}
	}
}

// addJSON adds the strings, numbers and names in a value, unless it has been erased.
func (s keySet) addJSON(value []byte) {
	if len(value) == 0 || log.IsSealed(value) {
		return
	}
	limit := len(s.keys) + prefixBudget
	in := jsontext.NewDecoder(bytes.NewBuffer(value), jsontext.AllowDuplicateNames(true))
	for {
		token, err := in.ReadToken()
		if err != nil {
			return
		}
		container, length := in.StackIndex(in.StackDepth())
		isName := container == '{' && length%2 == 1
		switch kind := token.Kind(); {
		case kind != '"' && kind != '0', token.String() == "$number":
		case isName:
			s.addText(token.String(), 0)
		default:
			s.addText(token.String(), limit)
		}
	}
}

func isDigit(r rune) bool { return '0' <= r && r <= '9' }

// unspaced holds the scripts that put no space between words. Each of their characters counts as one.
var unspaced = []*unicode.RangeTable{
	unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai, unicode.Lao, unicode.Khmer, unicode.Myanmar,
}

// words yields each run of letters and digits in a folded text.
func words(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		start := 0
		for at, r := range text {
			alone := r >= utf8.RuneSelf && unicode.In(r, unspaced...)
			if !alone && (unicode.IsLetter(r) || unicode.IsNumber(r) || unicode.IsMark(r)) {
				continue
			}
			if start < at && !yield(text[start:at]) {
				return
			}
			start = at + utf8.RuneLen(r)
			if alone && !yield(text[at:start]) {
				return
			}
		}
		if start < len(text) {
			yield(text[start:])
		}
	}
}

// plainLetters spells the letters that Unicode does not take apart into a letter and an accent.
var plainLetters = strings.NewReplacer("ø", "o", "ł", "l", "đ", "d", "ð", "d", "ħ", "h", "ı", "i", "æ", "ae", "œ", "oe")

// fold returns a text without case, accents or invisible characters.
func fold(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return strings.ToLower(text)
	}
	text = cases.Fold().String(norm.NFKD.String(strings.ToValidUTF8(text, " ")))
	return plainLetters.Replace(strings.Map(func(r rune) rune {
		if r >= utf8.RuneSelf && unicode.In(r, unicode.Mn, unicode.Cf) {
			return -1
		}
		return r
	}, text))
}
