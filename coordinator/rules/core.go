package rules

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/log"
)

// core/1.0 has three subjects, with a file each: workspaces, members and tasks.
var core = profile{"core", map[string]method{
	"workspace.create":        define(createWorkspace, founding|whilePaused|exact),
	"workspace.describe":      define(describeWorkspace, read|exact),
	"workspace.set_profiles":  define(setProfiles, privileged|managing|exact, "profiles"),
	"workspace.invite":        define(invite, privileged|managing|exact, "uri", "type"),
	"workspace.set_group":     define(setGroup, management, "group", "members"),
	"workspace.set_role":      define(setRole, management, "uri", "role"),
	"workspace.remove_member": define(removeMember, management|retiring, "uri"),
	"workspace.configure":     define(configure, management),
	"workspace.set_policy":    define(setPolicy, management, "policy"),
	"workspace.set_sign_in":   define(setSignIn, management),
	"participant.join":        define(join, founding|whilePaused, "from", "type"),
	"participant.leave":       define(leave, whilePaused|exact|retiring),
	"participant.rotate_key":  define(rotateKey, privileged|outsiders|retiring, "old_kid", "new_jwk"),
	"participant.revoke_key":  define(revokeKey, privileged|outsiders|whilePaused|retiring, "target_uri", "kid"),
	"participant.add_key":     define(addKey, privileged|sinceV2|exact, "jwk"),
	"participant.set_away":    define(setAway, management),
	"audit.redact":            define(redact, management|unsealed, "task_id", "reason"),
	"task.create":             define(createTask, 0, "kind", "input"),
	"task.update":             define(onTask(updateTask), 0, "task_id", "state"),
	"task.complete":           define(onTask(completeTask), 0, "task_id"),
	"notify.message":          define(notify, internal|whilePaused),
	"audit.read":              define(readAudit, read),
	"audit.resolve":           define(resolveAudit, read, "id"),
}}

const management = privileged | managing | sinceV2 | exact

// found makes the workspace, under the server's defaults and version of the rules.
func (s *step) found() {
	w := newWorkspace(s.now.String(), s.ws.Defaults)
	if s.ws.v2() {
		w.Rules = s.ws.Rules
	}
	s.ws = w
}

func newWorkspace(created string, defaults log.Defaults) Workspace {
	return Workspace{
		Created:         created,
		Profiles:        []string{"core/1.0", "review/1.0", "audit-scitt/1.0"},
		Mode:            modeTrial,
		ModeCeiling:     modeProduction,
		StepUpWindow:    300,
		SignaturePolicy: "all",
		JoinPolicy:      "open",
		ReviewRule:      chap.AnyOneApproves,
		Defaults:        defaults,
	}
}

// Archive returns the Workspace of an imported log.
func Archive(header log.Header, first log.Entry) Workspace {
	w := newWorkspace(log.FormatTime(first.Arrived), *cmp.Or(header.Defaults, &log.Defaults{}))
	w.Imported, w.Foreign = true, header.Defaults == nil
	return w
}

func (w *Workspace) advertises(profile string) bool {
	return slices.ContainsFunc(w.Profiles, func(id string) bool {
		name, _, _ := strings.Cut(id, "/")
		return name == profile
	})
}

func (w *Workspace) logsRefusals() bool { return *cmp.Or(w.LogRefusals, &w.Defaults.LogRefusals) }

func (w *Workspace) state() string {
	if w.Paused {
		return "paused"
	}
	return "active"
}

var profileID = regexp.MustCompile(`^([a-z-]+)/1\.(0|[1-9][0-9]*)$`)

func checkProfiles(ids []string) error {
	for _, id := range ids {
		if match := profileID.FindStringSubmatch(id); match == nil || !slices.Contains(profileNames, match[1]) {
			return invalid("profiles: %q is not a profile that chapd implements; it has %s/1.0",
				id, strings.Join(profileNames, "/1.0, "))
		}
	}
	return nil
}

// settings are those params of workspace.create that workspace.configure can change.
type settings struct {
	Mode             name   `json:"mode"`
	ModeCeiling      name   `json:"mode_ceiling"`
	RoutingPolicyURI *name  `json:"routing_policy_uri"`
	StepUpWindow     *int64 `json:"step_up_window_sec"`
	MinACR           *name  `json:"min_acr"`
	SignaturePolicy  name   `json:"signature_policy"`
	JoinPolicy       name   `json:"join_policy"`
	ReviewRule       name   `json:"review_rule"`
	RequireDigest    *bool  `json:"require_digest"`
	// Version 1 ignores these, whatever they hold.
	Erasable  jsontext.Value `json:"erasable"`
	Retention jsontext.Value `json:"retain_content"`
}

// adopt takes on the settings that are given, and keeps the rest.
func (w *Workspace) adopt(p *settings) error {
	var errs [5]error
	w.Mode, errs[0] = choose("mode", p.Mode, w.Mode, modeOrder...)
	w.ModeCeiling, errs[1] = choose("mode_ceiling", p.ModeCeiling, w.ModeCeiling, modeOrder...)
	w.SignaturePolicy, errs[2] = choose("signature_policy", p.SignaturePolicy, w.SignaturePolicy, "all", "humans")
	w.JoinPolicy, errs[3] = choose("join_policy", p.JoinPolicy, w.JoinPolicy, "open", "invite")
	w.ReviewRule = cmp.Or(chap.Rule(p.ReviewRule), w.ReviewRule)
	errs[4] = checkRuleParam("review_rule", w.ReviewRule)
	w.StepUpWindow = *cmp.Or(p.StepUpWindow, &w.StepUpWindow)
	w.RequireDigest = *cmp.Or(p.RequireDigest, &w.RequireDigest)
	if p.RoutingPolicyURI != nil {
		w.RoutingPolicyURI = string(*p.RoutingPolicyURI)
	}
	if p.MinACR != nil && w.v2() {
		w.MinACR = string(*p.MinACR)
	}
	return cmp.Or(errs[:]...)
}

type createWorkspaceParams struct {
	settings
	Profiles    names `json:"profiles"`
	LogRefusals *bool `json:"log_refusals"`
}

func createWorkspace(s *step, p *createWorkspaceParams) (any, error) {
	if s.exists {
		return nil, invalid("workspace %q exists already: join it, or choose another id", s.call.Workspace)
	}
	s.found()
	if err := cmp.Or(s.ws.adopt(&p.settings), s.adoptErasure(&p.settings), checkProfiles(p.Profiles)); err != nil {
		return nil, err
	}
	if len(p.Profiles) > 0 {
		s.ws.Profiles = p.Profiles
	}
	if err := s.checkIdentityProfile(false); err != nil {
		return nil, err
	}
	s.ws.LogRefusals = p.LogRefusals
	return struct {
		Created   string `json:"created"`
		Rules     int    `json:"rules,omitzero"`
		Workspace string `json:"workspace"`
	}{s.ws.Created, s.statedVersion(), s.call.Workspace}, nil
}

type setProfilesParams struct {
	Profiles names `json:"profiles"`
}

func setProfiles(s *step, p *setProfilesParams) (any, error) {
	if p.Profiles == nil {
		return nil, invalid("params.profiles must be a list of strings")
	}
	wasSigned, hadIdentity := s.ws.advertises(securitySigned.name), s.ws.advertises(identityOIDC.name)
	s.ws.Profiles = p.Profiles
	if err := cmp.Or(checkProfiles(p.Profiles), s.checkIdentityProfile(hadIdentity)); err != nil {
		return nil, err
	}
	if err := cmp.Or(s.needAdmin("change the profiles"), s.checkLinks(s.signIn())); err != nil {
		return nil, err
	}
	if wasSigned && !s.ws.advertises(securitySigned.name) {
		return nil, forbidden("security-signed/1.0 cannot be dropped: keep it in profiles")
	}
	if !s.ws.advertises("core") {
		s.ws.Profiles = union(s.ws.Profiles, "core/1.0")
	}
	return fields{"profiles": s.ws.Profiles}, nil
}
