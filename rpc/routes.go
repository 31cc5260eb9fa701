package rpc

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/chapd/chapd/chap"
	"github.com/chapd/chapd/coordinator/query"
	"github.com/chapd/chapd/coordinator/rules"
	"github.com/chapd/chapd/internal/errs"
	"github.com/chapd/chapd/rpc/auth"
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

// A request has passed the checks of its [route].
type request struct {
	*http.Request
	params     url.Values
	credential auth.Credential
	// caller is set on closed routes.
	caller auth.Caller
	// workspace is the one in the path, if there is one. The caller's token is for it.
	workspace string
}

func (r *request) scope() query.Scope { return r.caller.Scope(r.workspace) }

// A handler returns an error only if it has written nothing.
type handler func(http.ResponseWriter, *request) error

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

// handle serves routes. admit comes first, so that a stranger learns nothing of them.
func (s *Server) handle(routes map[string]route, admit func(*request) error) {
	for pattern, route := range routes {
		s.mux.HandleFunc(pattern, func(w http.ResponseWriter, raw *http.Request) {
			r := &request{Request: raw, workspace: raw.PathValue("workspace")}
			r.credential = s.auth.CredentialOf(raw).In(r.workspace)
			err := admit(r)
			if err == nil && !route.anyQuery {
				r.params, err = parseQuery(raw.URL.RawQuery, route.params)
			}
			if err == nil {
				err = s.serveShare(w, r, route.serve)
			}
			if err != nil {
				sendError(w, raw, err)
			}
		})
	}
}

// openRoutes need no token.
func (s *Server) openRoutes() map[string]route {
	return map[string]route{
		aliveRoute:     on(alive),
		readyRoute:     on(s.ready),
		"GET /log-key": on(s.logKey),
		logKeysRoute:   on(s.logKeys),
		"POST /setup":  on(s.anonymous(s.setup)),

		"GET /auth":                on(s.describeSignIn),
		"GET /auth/login":          on(s.signInRoute(s.startLogin), "next", "step_up", "acr", "port", "challenge"),
		"GET /auth/callback":       {serve: s.signInRoute(s.finishLogin), anyQuery: true},
		"POST /auth/token":         on(s.signInRoute(s.redeemTerminalCode)),
		"POST /auth/logout":        on(s.anonymous(s.logOut)),
		"POST /invitations/show":   on(s.anonymous(s.showLink)),
		"POST /invitations/accept": on(s.anonymous(s.acceptLink)),
	}
}

// closedRoutes each need a token, which must cover the path's workspace.
func (s *Server) closedRoutes() map[string]route {
	const w = workspacePath
	missing := route{serve: s.noRoute, anyQuery: true}
	return map[string]route{
		"/":               missing,
		w:                 missing,
		w + "/":           missing,
		"GET /whoami":     on(s.whoAmI),
		"GET /metrics":    on(adminOnly(s.sendMetrics)),
		"GET /workspaces": on(s.workspaces, "limit", "cursor"),

		"GET /inbox":       on(s.inbox, "limit"),
		"POST /auth/join":  on(s.joinWorkspaces),
		"POST /auth/link":  on(s.linkToken),
		"POST /workspaces": on(adminOnly(s.createWorkspace)),
		alignRoute:         on(align),

		"POST /chap":          on(s.post),
		"POST " + w + "/chap": on(s.post),
		"GET /chap":           on(s.socket),
		"GET " + w + "/chap":  on(s.socket),

		"GET " + w:                             on(s.describe, "member"),
		"GET " + w + "/audit":                  on(wholeLog(s.export)),
		"PUT " + w + "/audit":                  on(adminOnly(s.importLog)),
		"GET " + w + "/audit/{seq}":            on(s.resolve),
		"GET " + w + "/audit/{seq}/proof":      on(s.proof),
		"GET " + w + "/audit/{seq}/tlog-proof": on(s.tlogProof),
		"GET " + w + "/audit/entries":          on(wholeLog(s.entryRange), "from", "to"),
		"GET " + w + "/log-key":                on(s.originKey),
		"GET " + w + "/audit/{seq}/receipt":    on(s.receipt),
		"GET " + w + "/checkpoint":             on(s.checkpoint),
		"GET " + w + "/consistency":            on(s.consistency, "from", "to"),
		"POST " + w + "/recover":               on(adminOnly(s.recoverLog)),
		eventsRoute:                            on(s.events, "after"),

		taskRoute:                             on(s.task, "wait"),
		"GET " + w + "/api/tasks/{id}/bundle": on(s.bundle),
		"GET " + w + "/api/reviews":           paged(s.reviews, "reviewer", "q", "sort", "unmeetable"),
		"GET " + w + "/api/members":           paged(s.members, "type"),
		"GET " + w + "/api/whispers":          paged(s.whispers, "participant", "state"),
		"GET " + w + "/api/deliberations":     paged(s.deliberations, "participant", "state"),
		"GET " + w + "/api/entries":           paged(s.entries, "method", "from", "task_id", "outcome", "sealed"),
		"GET " + w + "/api/chain":             on(wholeLog(s.chain)),

		"GET /notices":                           on(s.workspaceAdmin(s.noticeStatus)),
		"POST /notices/resend":                   on(s.workspaceAdmin(s.resendNotices)),
		"POST /notices/discard":                  on(s.workspaceAdmin(s.discardNotices)),
		"GET " + w + "/notices":                  on(s.workspaceAdmin(s.noticeStatus)),
		"POST " + w + "/notices/resend":          on(s.workspaceAdmin(s.resendNotices)),
		"POST " + w + "/notices/discard":         on(s.workspaceAdmin(s.discardNotices)),
		"GET " + w + "/notices/choices/{person}": on(s.selfOrAdmin(s.noticeChoices)),
		"PUT " + w + "/notices/choices/{person}": on(s.selfOrAdmin(s.chooseNotices)),

		"GET " + w + "/api/tasks":    paged(s.tasks, filtered("assignee", "state", "outcome", "claim", "sort")...),
		"GET " + w + "/api/report":   on(wholeLog(s.report), filtered("format", "fields", "where")...),
		"GET " + w + "/api/insights": on(wholeLog(s.insights), filtered()...),

		"GET " + w + "/api/policy": on(s.workspaceAdmin(s.showPolicy)),
		policyTestRoute:            on(s.workspaceAdmin(s.testPolicy)),

		"POST " + w + "/tokens":        on(s.tokenRoute(s.createToken)),
		"POST " + w + "/invitations":   on(s.tokenRoute(s.createLink)),
		"GET " + w + "/tokens":         on(s.tokenRoute(s.listTokens)),
		"DELETE " + w + "/tokens/{id}": on(s.tokenRoute(s.revokeToken)),
	}
}

// checkToken finds the caller of a closed route.
func (s *Server) checkToken(r *request) (err error) {
	if r.caller, err = s.auth.Admit(r.Context(), r.credential); err != nil || r.workspace == "" {
		return err
	}
	if err := r.caller.MayRead(r.workspace); err != nil {
		return err
	}
	return reclass(errs.NotFound, chap.CheckWorkspaceID(r.workspace))
}

// anonymous counts a request against its address, for a route that costs something and needs no token.
func (s *Server) anonymous(next handler) handler {
	return func(w http.ResponseWriter, r *request) error {
		if err := s.auth.CountAnonymous(r.credential); err != nil {
			return err
		}
		return next(w, r)
	}
}

func adminOnly(next handler) handler {
	return func(w http.ResponseWriter, r *request) error {
		if !r.caller.IsAdmin() {
			return errs.New(errs.Forbidden, "this needs the admin token")
		}
		return next(w, r)
	}
}

// checkAdmin refuses, in the given words, all but the admin token and the workspace's own admins.
// For a change, those need the same step-up as for a call that manages the workspace.
func (s *Server) checkAdmin(r *request, refusal string) error {
	workspace, err := s.reader.DescribeFor(r.Context(), r.workspace, r.caller.Participant)
	if err != nil {
		return err
	}
	manages := func(m chap.MemberView) bool { return m.Role == "admin" && !m.Paused }
	if !r.caller.IsAdmin() && !slices.ContainsFunc(workspace.Members, manages) {
		return errs.New(errs.Forbidden, "%s", refusal)
	}
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead || r.Pattern == policyTestRoute
	if r.caller.IsAdmin() || reads {
		return nil
	}
	head, err := s.store.Head(r.Context(), r.workspace)
	if err != nil {
		return err
	}
	state := s.store.State(r.Context(), r.workspace)
	return reclass(errs.Forbidden, rules.CheckStepUp(state, head.Head, r.caller.Participant, time.Now()))
}

func wholeLog(next handler) handler {
	return func(w http.ResponseWriter, r *request) error {
		if err := r.scope().CheckWhole(); err != nil {
			return err
		}
		return next(w, r)
	}
}

func (s *Server) whoAmI(w http.ResponseWriter, r *request) error { return s.sendJSON(w, r.caller) }

func alive(w http.ResponseWriter, _ *request) error {
	sendText(w, "ok\n")
	return nil
}

func align(w http.ResponseWriter, r *request) error {
	desk.Align(w, r.Request)
	return nil
}

func (s *Server) sendMetrics(w http.ResponseWriter, r *request) error {
	s.metrics.ServeHTTP(w, r.Request)
	return nil
}

func (s *Server) noRoute(w http.ResponseWriter, r *request) error {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete} {
		if _, pattern := s.mux.Handler(&http.Request{Method: method, URL: r.URL}); strings.HasPrefix(pattern, method) {
			allowed = append(allowed, method)
		}
	}
	if len(allowed) > 0 {
		w.Header().Set("Allow", strings.Join(allowed, ", "))
		return errs.New(httpStatus(http.StatusMethodNotAllowed), "this route takes %s", strings.Join(allowed, " or "))
	}
	if strings.HasPrefix(r.URL.Path, "/api/") {
		return errs.New(errs.NotFound,
			"read routes belong to a workspace: give the client the endpoint /workspaces/{workspace}/chap")
	}
	return errs.New(errs.NotFound, "no such route")
}
