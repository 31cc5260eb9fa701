package rpc

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/query"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/internal/errs"
	"github.com/chapd/chapd/log"
	"github.com/chapd/chapd/rpc/desk"
)

const (
	workspacePath   = "/workspaces/{workspace}"
	aliveRoute      = "GET /healthz"
	readyRoute      = "GET /readyz"
	logKeysRoute    = "GET /log-keys"
	alignRoute      = "POST /desk/align"
	taskRoute       = "GET " + workspacePath + "/api/tasks/{id}"
	eventsRoute     = "GET " + workspacePath + "/events"
	policyTestRoute = "POST " + workspacePath + "/api/policy/test"
)

// A route is a handler and the query parameters that it takes.
type route struct {
	serve  handler
	params []string
	// anyQuery leaves the query unread.
	anyQuery bool
}

func on(serve handler, params ...string) route { return route{serve: serve, params: params} }

// paged is the route of a list.
func paged(serve handler, filters ...string) route {
	return on(serve, append(filters, "limit", "cursor", "order")...)
}

// filtered returns the parameters of a route that takes a [query.Filter].
func filtered(others ...string) []string { return append(query.FilterParams(), others...) }

// addRoutes lists every route, by who may use it.
func (s *Server) addRoutes() {
	const w = workspacePath
	s.handle(anyone, anyone, map[string]route{
		aliveRoute:     on(alive),
		readyRoute:     on(s.ready),
		"GET /log-key": on(s.logKey),
		logKeysRoute:   on(s.logKeys),
		"GET /auth":    on(s.describeSignIn),
	})
	s.handle(anyone, s.countAnonymous, map[string]route{
		"POST /setup":              on(s.setup),
		"POST /auth/logout":        on(s.logOut),
		"POST /invitations/show":   on(s.showLink),
		"POST /invitations/accept": on(s.acceptLink),
	})
	s.handle(anyone, s.needProvider, map[string]route{
		"GET /auth/login":    on(s.startLogin, "next", "step_up", "acr", "port", "challenge"),
		"GET /auth/callback": {serve: s.finishLogin, anyQuery: true},
		"POST /auth/token":   on(s.redeemTerminalCode),
	})
	missing := route{serve: s.noRoute, anyQuery: true}
	s.handle(s.needToken, anyone, map[string]route{
		"/":               missing,
		w:                 missing,
		w + "/":           missing,
		"GET /whoami":     on(whoAmI),
		"GET /workspaces": on(s.workspaces, "limit", "cursor"),
		"GET /inbox":      on(s.inbox, "limit"),
		"POST /auth/join": on(s.joinWorkspaces),
		"POST /auth/link": on(s.linkToken),
		alignRoute:        on(align),

		"POST /chap":          on(s.post),
		"POST " + w + "/chap": on(s.post),
		"GET /chap":           on(s.socket),
		"GET " + w + "/chap":  on(s.socket),

		"GET " + w:                  on(s.describe, "member"),
		"GET " + w + "/log-key":     on(s.originKey),
		"GET " + w + "/checkpoint":  on(s.checkpoint),
		"GET " + w + "/consistency": on(s.consistency, "from", "to"),
		eventsRoute:                 on(s.events, "after"),

		"GET " + w + "/api/tasks": paged(s.tasks, filtered("assignee", "state", "outcome", "claim", "sort")...),

		taskRoute:                             on(s.task, "wait"),
		"GET " + w + "/api/tasks/{id}/bundle": on(s.bundle),
		"GET " + w + "/api/reviews":           paged(s.reviews, "reviewer", "q", "sort", "unmeetable"),
		"GET " + w + "/api/members":           paged(s.members, "type"),
		"GET " + w + "/api/whispers":          questions("whispers", s.reader.Whispers),
		"GET " + w + "/api/deliberations":     questions("deliberations", s.reader.Deliberations),
		"GET " + w + "/api/entries":           paged(s.entries, "method", "from", "task_id", "outcome", "sealed"),
	})
	s.handle(s.needToken, s.needEntry, map[string]route{
		"GET " + w + "/audit/{seq}":            on(s.resolve),
		"GET " + w + "/audit/{seq}/proof":      on(s.proof),
		"GET " + w + "/audit/{seq}/tlog-proof": on(s.tlogProof),
		"GET " + w + "/audit/{seq}/receipt":    on(s.receipt),
	})
	s.handle(s.needToken, needWholeLog, map[string]route{
		"GET " + w + "/audit":         on(s.export),
		"GET " + w + "/audit/entries": on(s.entryRange, "from", "to"),
		"GET " + w + "/api/chain":     on(s.chain),
		"GET " + w + "/api/report":    on(s.report, filtered("format", "fields", "where")...),
		"GET " + w + "/api/insights":  on(s.insights, filtered()...),
	})
	s.handle(s.needToken, s.needSelfOrAdmin, map[string]route{
		"GET " + w + "/notices/choices/{person}": on(s.noticeChoices),
		"PUT " + w + "/notices/choices/{person}": on(s.chooseNotices),
	})
	s.handle(s.needToken, s.needAdmin, map[string]route{
		"GET " + w + "/notices":          on(s.noticeStatus),
		"POST " + w + "/notices/resend":  on(s.resendNotices),
		"POST " + w + "/notices/discard": on(s.discardNotices),
		"GET " + w + "/api/policy":       on(s.showPolicy),
		policyTestRoute:                  on(s.testPolicy),
	})
	s.handle(s.needToken, s.needAdminOfTokens, map[string]route{
		"POST " + w + "/tokens":        on(s.createToken),
		"POST " + w + "/invitations":   on(s.createLink),
		"GET " + w + "/tokens":         on(s.listTokens),
		"DELETE " + w + "/tokens/{id}": on(s.revokeToken),
	})
	s.handle(s.needToken, needAdminToken, map[string]route{
		"GET /metrics":           on(s.sendMetrics),
		"POST /workspaces":       on(s.createWorkspace),
		"PUT " + w + "/audit":    on(s.importLog),
		"POST " + w + "/recover": on(s.recoverLog),
		"GET /notices":           on(s.noticeStatus),
		"POST /notices/resend":   on(s.resendNotices),
		"POST /notices/discard":  on(s.discardNotices),
	})
}

// handle serves routes. admit comes first, so that a stranger learns nothing
// of them. allow comes last, since what it reads counts against the caller's share.
func (s *Server) handle(admit, allow func(*request) error, routes map[string]route) {
	for pattern, route := range routes {
		s.mux.HandleFunc(pattern, func(w http.ResponseWriter, raw *http.Request) {
			r := &request{Request: raw, workspace: raw.PathValue("workspace")}
			r.credential = s.auth.CredentialOf(raw).In(r.workspace)
			err := admit(r)
			if err == nil && !route.anyQuery {
				r.query.Values, err = parseQuery(raw.URL.RawQuery, route.params)
			}
			if err == nil {
				err = s.serveShare(w, r, allow, route.serve)
			}
			if err != nil {
				w.Header().Del("Content-Disposition")
				sendError(w, raw, err)
			}
		})
	}
}

func anyone(*request) error { return nil }

// countAnonymous counts a request against its address, for a route that costs something and needs no token.
func (s *Server) countAnonymous(r *request) error { return s.auth.CountAnonymous(r.credential) }

func (s *Server) needProvider(r *request) error {
	err := s.countAnonymous(r)
	if err == nil && !s.offersSignIn() {
		return errs.New(errs.NotFound, "this server has no OpenID provider: use a token, or an invitation link")
	}
	return err
}

// needToken finds the caller, whose token must cover the path's workspace.
func (s *Server) needToken(r *request) (err error) {
	if r.caller, err = s.auth.Admit(r.Context(), r.credential); err != nil || r.workspace == "" {
		return err
	}
	if err := r.caller.MayRead(r.workspace); err != nil {
		return err
	}
	return reclass(errs.NotFound, chap.CheckWorkspaceID(r.workspace))
}

func (s *Server) needEntry(r *request) (err error) {
	if r.seq, err = log.ParseID("audit/" + r.PathValue("seq")); err != nil {
		return errs.New(errs.NotFound, "%v", err)
	}
	return s.reader.CheckEntry(r.Context(), r.scope(), r.seq)
}

func needWholeLog(r *request) error { return r.scope().CheckWhole() }

func needAdminToken(r *request) error {
	if !r.caller.IsAdmin() {
		return errs.New(errs.Forbidden, "this needs the admin token")
	}
	return nil
}

func (s *Server) needAdmin(r *request) error {
	return s.checkAdmin(r, "this is for the workspace's admins")
}

// needSelfOrAdmin also allows the person whom the path names.
func (s *Server) needSelfOrAdmin(r *request) error {
	if r.caller.Participant == r.PathValue("person") {
		return nil
	}
	return s.needAdmin(r)
}

// needAdminOfTokens refuses while tokens are off: anyone could make one,
// and it would come into force when they were turned on.
func (s *Server) needAdminOfTokens(r *request) error {
	if s.auth.Open {
		return errs.New(errs.Forbidden, "this server runs without tokens: start it without --auth none")
	}
	return s.checkAdmin(r, "this needs the admin token, or the token of one of the workspace's admins")
}

// checkAdmin refuses, in the given words, all but the admin token and the workspace's own admins.
// For a change, those need the same step-up as for a call that manages the workspace.
func (s *Server) checkAdmin(r *request, refusal string) error {
	workspace, err := s.reader.DescribeFor(r.Context(), r.workspace, r.caller.Participant)
	if err != nil || r.caller.IsAdmin() {
		return err
	}
	manages := func(m chap.MemberView) bool { return m.Role == "admin" && !m.Paused }
	if !slices.ContainsFunc(workspace.Members, manages) {
		return errs.New(errs.Forbidden, "%s", refusal)
	}
	if r.Method == http.MethodGet || r.Method == http.MethodHead || r.Pattern == policyTestRoute {
		return nil
	}
	head, err := s.store.Head(r.Context(), r.workspace)
	if err != nil {
		return err
	}
	state := s.store.State(r.Context(), r.workspace)
	return rules.CheckStepUp(state, head.Head, r.caller.Participant, time.Now())
}

func whoAmI(r *request) (any, error) { return r.caller, nil }

func alive(*request) (any, error) { return text("ok\n"), nil }

func align(r *request) (any, error) {
	desk.Align(r.w, r.Request)
	return nil, nil
}

func (s *Server) sendMetrics(r *request) (any, error) {
	s.metrics.ServeHTTP(r.w, r.Request)
	return nil, nil
}

func (s *Server) noRoute(r *request) (any, error) {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete} {
		if _, pattern := s.mux.Handler(&http.Request{Method: method, URL: r.URL}); strings.HasPrefix(pattern, method) {
			allowed = append(allowed, method)
		}
	}
	if len(allowed) > 0 {
		r.w.Header().Set("Allow", strings.Join(allowed, ", "))
		return nil, errs.New(httpStatus(http.StatusMethodNotAllowed),
			"this route takes %s", strings.Join(allowed, " or "))
	}
	if strings.HasPrefix(r.URL.Path, "/api/") {
		return nil, errs.New(errs.NotFound,
			"read routes belong to a workspace: give the client the endpoint /workspaces/{workspace}/chap")
	}
	return nil, errs.New(errs.NotFound, "no such route")
}
