package rpc

import "github.com/chapd/chapd/chap"

func (s *Server) noticeStatus(r *request) (any, error) {
	return s.config.Notifier.Status(r.Context(), r.workspace)
}

const selectionShape = `{} for all, or {"id": ID} or {"destination": NAME}`

func (s *Server) resendNotices(r *request) (any, error) {
	var which chap.NoticeSelection
	if err := readJSON(r, &which, selectionShape); err != nil {
		return nil, err
	}
	// A pause holds for every workspace, so only the operator ends it.
	if r.caller.IsAdmin() {
		if err := s.config.Notifier.Resume(r.Context(), r.workspace, which); err != nil {
			return nil, err
		}
	}
	count, err := s.config.Notifier.Resend(r.Context(), r.workspace, which)
	return chap.NoticeCount{Count: count}, err
}

func (s *Server) discardNotices(r *request) (any, error) {
	var which chap.NoticeSelection
	if err := readJSON(r, &which, selectionShape); err != nil {
		return nil, err
	}
	count, err := s.config.Notifier.Discard(r.Context(), r.workspace, which)
	return chap.NoticeCount{Count: count}, err
}

func (s *Server) noticeChoices(r *request) (any, error) {
	return s.config.Notifier.Choices(r.Context(), r.workspace, r.PathValue("person"))
}

func (s *Server) chooseNotices(r *request) (any, error) {
	var wanted struct {
		Notices map[string]bool `json:"notices"`
	}
	if err := readJSON(r, &wanted, `{"notices": {TYPE: true or false}}`); err != nil {
		return nil, err
	}
	if err := s.config.Notifier.Choose(r.Context(), r.workspace, r.PathValue("person"), wanted.Notices); err != nil {
		return nil, err
	}
	return s.noticeChoices(r)
}
