package rawjson

import "testing"

const object = `{"":0,"a":{"b":"}\\\"{,","c":[1,{"b":2}]},"n":null,"z\"":"\\"}`

func TestGet(t *testing.T) {
	for _, c := range []struct {
		path []string
		want string
	}{
		{nil, object},
		{[]string{""}, `0`},
		{[]string{"a", "b"}, `"}\\\"{,"`},
		{[]string{"a", "c"}, `[1,{"b":2}]`},
		{[]string{"n"}, `null`},
		{[]string{`z\"`}, `"\\"`},
		{[]string{"A"}, ``},
		{[]string{"b"}, ``},
		{[]string{"a", "c", "b"}, ``},
	} {
		if got := Get([]byte(object), c.path...); string(got) != c.want {
			t.Errorf("Get(%q) = %s, want %s", c.path, got, c.want)
		}
	}
}

func TestAppendingToAPartSparesTheWhole(t *testing.T) {
	whole := []byte(object)
	if longer := append(Get(whole, "a"), '!'); string(whole) != object {
		t.Errorf("making %s left %s", longer, whole)
	}
}

func TestStrings(t *testing.T) {
	for value, want := range map[string][2]string{
		``:             {"", ""},
		`null`:         {"", ""},
		`12`:           {"", "12"},
		`["a"]`:        {"", `["a"]`},
		`"é"`:          {"é", "é"},
		`"\u0000\n\""`: {"\x00\n\"", "\x00\n\""},
	} {
		if got := [2]string{String([]byte(value)), Text([]byte(value))}; got != want {
			t.Errorf("String and Text of %s = %q, want %q", value, got, want)
		}
	}
	if got := Quote("<&\u2028\x00\""); string(got) != "\"<&\u2028\\u0000\\\"\"" {
		t.Errorf("Quote = %s", got)
	}
}

func TestWithAndWithout(t *testing.T) {
	for want, got := range map[string][]byte{
		`{"n":null,"z\"":"\\"}`: Without([]byte(object), "", "a", "b"),
		`{}`:                    Without([]byte(`{"a":1}`), "a"),
		`{"a":1}`:               With([]byte(`{}`), "a", []byte(`1`)),
		`{"b":2,"a":3}`:         With([]byte(`{"a":1,"b":2}`), "a", []byte(`3`)),
	} {
		if string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestCutInputYieldsNoMoreThanItHolds(t *testing.T) {
	for start := range len(object) {
		for end := start; end <= len(object); end++ {
			if got := Without([]byte(object[start:end])); len(got) > end-start+2 {
				t.Errorf("%s became %s", object[start:end], got)
			}
		}
	}
}
