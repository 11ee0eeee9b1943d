package server

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io/fs"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/web"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

const (
	maxLoginsPerUser = 100
	codeLifetime     = time.Minute
	longestDefault   = 30 * day
)

// logins has one record for each user.
var logins = store.Collection{Name: "logins"}

// turns makes each change of a user's record atomic. Two configs overlap in a reload, so they are not a server's own.
var turns [256]sync.Mutex

// login is one user's consent to one client.
type login struct {
	ID        string `json:"id"`
	Client    string `json:"client"`
	Redirect  string `json:"redirect"`
	Challenge string `json:"challenge"`
	// Serial is that of the one ticket that is good: 0 for the code, and then each refresh token's.
	Serial int       `json:"serial"`
	Began  time.Time `json:"began"`
	testimony
}

// ticket is what a code or a refresh token holds.
type ticket struct {
	User   string `json:"u"`
	Login  string `json:"l"`
	Serial int    `json:"s"`
}

// endOf goes by the config as it is now.
func (s *Server) endOf(l *login) time.Time {
	lifetime := longestDefault
	switch {
	case l.IDToken["iss"] != s.Upstream.Issuer:
		return l.Began
	case l.Serial == 0:
		return l.Began.Add(codeLifetime)
	case l.RefreshToken == "": // Nothing would tell us that the user has left the company.
		lifetime = day
	}
	return l.Began.Add(cmp.Or(time.Duration(s.LoginLifetime), lifetime))
}

// loginsOf returns those that have not ended, oldest first, and the record that they were read from.
func (s *Server) loginsOf(ctx context.Context, user string) (all []*login, record []byte, err error) {
	if record, err = s.site.Store().Load(ctx, logins, user); errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	} else if err == nil {
		err = json.Unmarshal(record, &all)
	}
	return slices.DeleteFunc(all, func(l *login) bool { return !time.Now().Before(s.endOf(l)) }), record, err
}

// loginOf returns nil if a ticket's login has ended.
func (s *Server) loginOf(ctx context.Context, t ticket) (*login, error) {
	all, _, err := s.loginsOf(ctx, t.User)
	if i := slices.IndexFunc(all, func(l *login) bool { return l.ID == t.Login }); i >= 0 && err == nil {
		return all[i], nil
	}
	return nil, err
}

// changeLogins saves what change returns.
func (s *Server) changeLogins(ctx context.Context, user string, change func([]*login) []*login) error {
	turn := &turns[crc32.ChecksumIEEE([]byte(user))%uint32(len(turns))]
	turn.Lock()
	defer turn.Unlock()
	return s.site.Store().Among(ctx, logins, user, func() error { return s.rewriteLogins(ctx, user, change) })
}

func (s *Server) rewriteLogins(ctx context.Context, user string, change func([]*login) []*login) error {
	all, before, err := s.loginsOf(ctx, user)
	if err != nil {
		return err
	}
	all, ctx = change(all), context.WithoutCancel(ctx)
	if len(all) == 0 {
		return s.site.Store().Delete(ctx, logins, user)
	}
	after, err := json.Marshal(all)
	if err != nil || bytes.Equal(before, after) {
		return err
	}
	return s.site.Store().Save(ctx, logins, user, after)
}

func (s *Server) addLogin(ctx context.Context, user string, l *login) error {
	s.pruning.Do(func() {
		records, before := s.site.Store(), time.Now().Add(-max(longestDefault, time.Duration(s.LoginLifetime)))
		if err := errors.Join(records.Prune(ctx, logins, before), records.Prune(ctx, visitors, time.Now().Add(-web.StepTimeout))); err != nil {
			s.logger.Warn("deleting old logins", zap.Error(err))
		}
	})
	surplus := 0
	err := s.changeLogins(ctx, user, func(all []*login) []*login {
		surplus = max(len(all)+1-maxLoginsPerUser, 0)
		return append(all[surplus:], l)
	})
	if surplus > 0 {
		s.forgetTokens()
	}
	return err
}

// forgetTokens has every node verify every token again.
func (s *Server) forgetTokens() {
	s.tokens.Forget()
	s.site.Store().Outdate(logins)
}

// ending is the error with which a use of a login ends it.
type ending string

func (e ending) Error() string { return string(e) }

var errNoLogin = fault{"invalid_grant", "The code or token is unknown, has expired, or is another client's. Log in again."}

// useLogin lets use change a ticket's login, if that is the client's.
func (s *Server) useLogin(ctx context.Context, t ticket, client string, use func(*login) error) error {
	var outcome error = errNoLogin
	if err := s.changeLogins(ctx, t.User, func(all []*login) []*login {
		return slices.DeleteFunc(all, func(l *login) (ends bool) {
			if l.ID == t.Login && l.Client == client {
				outcome = use(l)
				_, ends = errors.AsType[ending](outcome)
			}
			return ends
		})
	}); err != nil {
		return err
	}
	if why, ended := errors.AsType[ending](outcome); ended {
		s.forgetTokens()
		s.logger.Info("a login has ended", zap.String("caller", t.User), zap.Error(why))
		return fault{"invalid_grant", "The login has ended, since " + string(why) + ". Log in again."}
	}
	return outcome
}
