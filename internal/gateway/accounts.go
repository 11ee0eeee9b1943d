package gateway

import (
	"context"
	"errors"
	"fmt"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/auth"
)

// Account is a caller's login at a backend.
type Account struct {
	Backend, Description string
	auth.Grant
}

// Accounts returns one for each backend that has a login.
func (g *Gateway) Accounts(ctx context.Context, caller *auth.Caller) (accounts []Account, err error) {
	for _, b := range g.config.Load().Backends {
		if credentials, ok := b.Credentials.(auth.LoginCredentials); ok {
			grant, err := credentials.GrantFor(ctx, caller)
			if err != nil {
				return nil, err
			}
			accounts = append(accounts, Account{b.Name, b.Settings.Description, grant})
		}
	}
	return accounts, nil
}

func (g *Gateway) loginOf(backend string) (auth.LoginCredentials, error) {
	b := g.config.Load().backend(backend)
	if b == nil {
		return nil, notFound("backend", backend)
	}
	if credentials, ok := b.Credentials.(auth.LoginCredentials); ok {
		return credentials, nil
	}
	return nil, fmt.Errorf("backend %s has no login; that takes credentials oauth", backend)
}

// LoginLink returns the page at which a caller can log in to a backend.
func (g *Gateway) LoginLink(ctx context.Context, caller *auth.Caller, backend string) (string, error) {
	credentials, err := g.loginOf(backend)
	if err != nil {
		return "", err
	}
	s, leave := g.visit(caller)
	defer leave()
	needed := new(auth.LoginError)
	// The backend's challenge says what to ask for.
	if o, refusal := s.glance(); refusal == nil && o.port(backend) != nil {
		if failure := o.port(backend).Try(ctx); failure != nil {
			errors.As(failure, &needed)
		}
	}
	return credentials.Link(ctx, caller, needed)
}

// LogOut forgets the grant that serves a caller at a backend, and ends the connections that have used it.
func (g *Gateway) LogOut(ctx context.Context, callerID, backend, operator string) error {
	credentials, err := g.loginOf(backend)
	if err != nil {
		return err
	}
	switch had, err := credentials.Forget(ctx, callerID); {
	case err != nil:
		return err
	case !had:
		return notFound("login at "+backend+" of the caller", callerID)
	}
	g.Record(&audit.Event{Kind: audit.Logout, Caller: callerID, Backend: backend, Reviewer: operator})
	g.pool.NoteLogout(backend, callerID)
	g.node.Announce(topicLogout, loginNotice{Caller: callerID, Backend: backend})
	return nil
}
