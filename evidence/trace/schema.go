package trace

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/internal/rawjson"
)

const (
	maxSafeInteger = 1<<53 - 1
	earliestTime   = 1700000000
)

// schema describes a record less its signature.
var schema = object(members{
	"eat_profile": oneOf(Profile),
	"iat":         integer(earliestTime, maxSafeInteger),
	"subject":     matching(`spiffe://[^/]+/.+|did:[a-z0-9]+:.+`, "spiffe://DOMAIN/PATH or did:METHOD:ID"),
	"model": object(
		members{"provider": text, "model_id": text},
		members{"version": text, "weights_digest": digest, "aibom_uri": uri}),
	"runtime": object(
		members{"measurement": digest, "platform": oneOf(softwareOnly, "intel-tdx", "amd-sev-snp", "azure-cvm-sev-snp",
			"nvidia-h100", "nvidia-blackwell", "aws-nitro", "arm-cca", "google-confidential-space", "tpm2")},
		members{"rim_uri": uri, "nonce": text, "firmware_version": text}),
	"policy": object(
		members{"bundle_hash": digest, "enforcement_mode": oneOf("enforce", "advisory", "silent", "declared")},
		members{"version": text, "policy_uri": uri}),
	"data_class": text,
	"build_provenance": object(
		members{"slsa_level": integer(0, 3), "digest": digest},
		members{"builder": text, "provenance_uri": uri, "provenance_depth": depth}),
	"appraisal": object(
		members{"status": oneOf("affirming", "warning", "contraindicated", "none"), "verifier": uri},
		members{"policy_ref": uri, "timestamp": integer(-maxSafeInteger, maxSafeInteger),
			"provenance_depth_verified": depth, "method": oneOf("re-execution"), "re_execution": anyObject}),
	"cnf": object(members{"jwk": publicKey}, nil),
}, members{
	"tool_transcript": object(
		members{"hash": digest},
		members{"call_count": integer(0, maxSafeInteger), "transcript_uri": uri}),
	"transparency": orNull(uri),
	"delegation":   object(members{"parent_record_hash": digest, "credential_id": name}, nil),
	"origin": object(
		members{"kind": oneOf("self", "third-party-control-plane", "log-import"), "producer": name},
		members{"source_event_id": name, "ingested_at": integer(earliestTime, maxSafeInteger)}),
	"reproducibility": object(
		members{"function": name, "code_identity": name, "transcript_digest": digest,
			"input_closure": array(object(nil, members{"id": name, "digest": digest, "resolver": name}))},
		members{"code_resolver": name}),
	"references": array(object(
		members{"rel": name, "id": name, "resolver": name},
		members{"digest": digest, "retention": duration})),
})

const timeOfDay = `T(\d+H(\d+M)?(\d+S)?|\d+M(\d+S)?|\d+S)`

var (
	text     = matching(`(?s).*`, "a string")
	name     = matching(`(?s).+`, "a string that is not empty")
	digest   = matching(`sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}`, `"sha256:" and 64, or "sha384:" and 96, lowercase hex digits`)
	uri      = matching(`[A-Za-z][A-Za-z0-9+.-]*:([\w.~:/?#\[\]@!$&'()*+,;=-]|%[[:xdigit:]]{2})*`, "a URI")
	duration = matching(`P(\d+W|(\d+Y(\d+M)?(\d+D)?|\d+M(\d+D)?|\d+D)(`+timeOfDay+`)?|`+timeOfDay+`)`, "an ISO 8601 duration, such as P1Y")
	depth    = oneOf("surface", "builder", "transitive")
)

// checkSchema checks a canonical record that has no signature.
func checkSchema(record []byte) error {
	err := schema("", record)
	if err == nil {
		err = checkAcrossMembers(record)
	}
	if err == nil {
		err = checkIntegers(record)
	}
	if err != nil {
		return fmt.Errorf("the record does not fit the TRACE schema: %w", err)
	}
	return nil
}

func checkAcrossMembers(record []byte) error {
	get := func(path ...string) []byte { return rawjson.Get(record, path...) }
	if kind := rawjson.String(get("origin", "kind")); kind != "" && kind != "self" && rawjson.String(get("runtime", "platform")) != softwareOnly {
		return fmt.Errorf("runtime.platform must be %s when origin.kind is %s", softwareOnly, kind)
	}
	if (get("appraisal", "method") == nil) != (get("appraisal", "re_execution") == nil) {
		return errors.New("appraisal.method and appraisal.re_execution must come together")
	}
	return nil
}

// checkIntegers refuses, at any depth, a number so large that it shares its
// canonical form, and so its signature, with its neighbours.
func checkIntegers(record []byte) error {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(record))
	for {
		token, err := decoder.ReadToken()
		if err != nil || decoder.StackDepth() == 0 {
			return err
		}
		if token.Kind() != '0' {
			continue
		}
		if number, err := strconv.ParseFloat(token.String(), 64); err != nil || math.Abs(number) > maxSafeInteger {
			path := strings.Join(slices.Collect(decoder.StackPointer().Tokens()), ".")
			return fmt.Errorf("%.200s must be within ±%d", path, maxSafeInteger)
		}
	}
}

// A rule checks the canonical value found at path.
type rule func(path string, value []byte) error

type members map[string]rule

func object(required, optional members) rule {
	requiredNames := slices.Sorted(maps.Keys(required))
	return func(path string, value []byte) error {
		if err := anyObject(path, value); err != nil {
			return err
		}
		for name, member := range rawjson.Members(value) {
			check, at := required[string(name)], join(path, string(name))
			if check == nil {
				check = optional[string(name)]
			}
			if check == nil {
				return fmt.Errorf("%.200s is not a known member", at)
			}
			if err := check(at, member); err != nil {
				return err
			}
		}
		for _, name := range requiredNames {
			if rawjson.Get(value, name) == nil {
				return fmt.Errorf("%s is missing", join(path, name))
			}
		}
		return nil
	}
}

func join(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}

func anyObject(path string, value []byte) error {
	if value[0] != '{' {
		return fmt.Errorf("%s must be an object", path)
	}
	return nil
}

func array(check rule) rule {
	return func(path string, value []byte) error {
		if value[0] != '[' {
			return fmt.Errorf("%s must be an array", path)
		}
		for i, item := range items(value) {
			if err := check(join(path, strconv.Itoa(i)), item); err != nil {
				return err
			}
		}
		return nil
	}
}

func orNull(check rule) rule {
	return func(path string, value []byte) error {
		if string(value) == "null" {
			return nil
		}
		return check(path, value)
	}
}

func matching(pattern, description string) rule {
	whole := regexp.MustCompile(`^(?:` + pattern + `)$`)
	return func(path string, value []byte) error {
		if value[0] != '"' || !whole.MatchString(rawjson.String(value)) {
			return fmt.Errorf("%s must be %s, not %.100s", path, description, value)
		}
		return nil
	}
}

func oneOf(values ...string) rule {
	return func(path string, value []byte) error {
		if !slices.Contains(values, rawjson.String(value)) {
			return fmt.Errorf("%s must be one of %s, not %.100s", path, strings.Join(values, ", "), value)
		}
		return nil
	}
}

func integer(least, most int64) rule {
	return func(path string, value []byte) error {
		if n, err := strconv.ParseInt(string(value), 10, 64); err != nil || n < least || n > most {
			return fmt.Errorf("%s must be an integer from %d to %d, not %.100s", path, least, most, value)
		}
		return nil
	}
}

// definingNames lists the members that a key of this one's type must have.
func definingNames(key []byte) []string {
	switch rawjson.String(rawjson.Get(key, "kty")) {
	case "OKP":
		return []string{"kty", "crv", "x"}
	case "EC":
		return []string{"kty", "crv", "x", "y"}
	case "RSA":
		return []string{"kty", "n", "e"}
	}
	return []string{"kty"}
}

// publicKey allows unknown members, as RFC 7517 does, but no private ones.
func publicKey(path string, value []byte) error {
	if err := anyObject(path, value); err != nil {
		return err
	}
	for _, secret := range []string{"d", "p", "q", "dp", "dq", "qi", "k"} {
		if rawjson.Get(value, secret) != nil {
			return fmt.Errorf("%s is part of a private key", join(path, secret))
		}
	}
	for _, name := range definingNames(value) {
		if rawjson.String(rawjson.Get(value, name)) == "" {
			return fmt.Errorf("%s is missing, or not a string", join(path, name))
		}
	}
	if kid := rawjson.Get(value, "kid"); kid != nil {
		return text(join(path, "kid"), kid)
	}
	return nil
}
