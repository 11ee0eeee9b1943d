package console

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/caddymcpgateway/caddy-mcp-gateway/approval"
	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/checks/rugpull"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// longestInQueue is the most bytes of arguments that the queue shows. Longer ones have a page of their own.
const longestInQueue = 8 << 10

type heldCall struct {
	approval.Request
	Members []member
	// TooLong is set in place of Members. Nobody is offered to approve what they have not been shown.
	TooLong, Own bool
}

type member struct {
	Name, Value string
	IsString    bool
}

func membersOf(arguments wire.Value) (members []member) {
	if !arguments.IsObject() {
		return []member{{Value: string(arguments)}}
	}
	for name, value := range arguments.Object().All() {
		if value.IsString() {
			members = append(members, member{name, value.Text(), true})
		} else {
			members = append(members, member{Name: name, Value: string(value.Indented())})
		}
	}
	return members
}

type queuePage struct {
	Calls []heldCall
	More  int
}

func (v *visit) showApprovals(id string) error {
	pending, err := v.gateway.Desk().Pending(v.r.Context())
	if err != nil {
		return err
	}
	var page queuePage
	for _, request := range pending {
		switch reviewer := v.reviewerOf(request.Backend); {
		case reviewer == nil, id != "" && id != request.ID:
		case len(page.Calls) == pageSize:
			page.More++
		default:
			call := heldCall{Request: request, TooLong: id == "" && len(request.Arguments) > longestInQueue, Own: reviewer.Barred == request.Caller}
			if !call.TooLong {
				call.Members = membersOf(wire.Value(request.Arguments))
			}
			page.Calls = append(page.Calls, call)
		}
	}
	if id == "" {
		return v.render(http.StatusOK, "approvals", "Approvals", page)
	}
	if page.Calls == nil {
		return problem{http.StatusNotFound, approval.ErrUnknown}
	}
	return v.render(http.StatusOK, "approval", "Held call", page)
}

func (v *visit) decision() (audit.Outcome, error) {
	decision := audit.Outcome(v.r.PostFormValue("decision"))
	if decision != audit.Approved && decision != audit.Rejected {
		return "", problem{http.StatusBadRequest, errors.New("the form has no decision")}
	}
	return decision, nil
}

func (v *visit) decideApproval(id string) error {
	decision, err := v.decision()
	if err != nil {
		return err
	}
	if _, err := v.gateway.Desk().Decide(v.r.Context(), id, decision, wire.Shorten(v.r.PostFormValue("comment"), approval.MaxComment), v.reviewerOf); err != nil {
		return problem{approval.StatusOf(err), err}
	}
	return v.goTo("approvals")
}

type shownChange struct {
	rugpull.Change
	Lines []diffLine
}

type diffLine struct{ Class, Text string }

func (v *visit) changes() ([]rugpull.Change, error) {
	changes, err := rugpull.PinsOf(v.gateway).Changes(v.r.Context())
	return slices.DeleteFunc(changes, func(c rugpull.Change) bool { return v.reviewerOf(c.Backend) == nil }), err
}

func (v *visit) showChanges(string) error {
	changes, err := v.changes()
	if err != nil {
		return err
	}
	shown := make([]shownChange, len(changes))
	for i, change := range changes {
		shown[i].Change = change
		_, hunks, _ := strings.Cut(change.Diff, "\n@@")
		for line := range strings.Lines("@@" + hunks) {
			shown[i].Lines = append(shown[i].Lines, diffLine{map[byte]string{'+': "added", '-': "removed", '@': "quiet"}[line[0]], strings.TrimSuffix(line, "\n")})
		}
	}
	return v.render(http.StatusOK, "changes", "Changed definitions", paged(v.r.URL.Query(), shown, func(c *shownChange) string { return c.Backend + " " + c.Name }))
}

func (v *visit) decideChange(id string) error {
	decision, err := v.decision()
	if err != nil {
		return err
	}
	changes, err := v.changes()
	if err != nil {
		return err
	}
	i := slices.IndexFunc(changes, func(c rugpull.Change) bool { return c.ID == id })
	if i < 0 {
		return problem{http.StatusNotFound, errors.New("there is no such change; someone may have accepted it")}
	}
	if err := rugpull.PinsOf(v.gateway).Decide(v.r.Context(), &changes[i], decision, v.name()); err != nil {
		return err
	}
	return v.goTo("changes")
}
