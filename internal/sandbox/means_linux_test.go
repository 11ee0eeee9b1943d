package sandbox

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/sandbox/launcher"
)

func TestProbeTakesOnlyRefusalsForAnswers(t *testing.T) {
	for errno, want := range map[unix.Errno]error{unix.EPERM: nil, unix.EMFILE: unix.EMFILE, unix.EAGAIN: unix.EAGAIN} {
		s, err := probe(func(means launcher.Means) error {
			switch {
			case means.Mounts:
				return unix.EPERM
			case means.Connections:
				return failure{"filtering its connections", errno}
			}
			return nil
		})
		if !errors.Is(err, want) || err == nil && (!s.launches || s.Connections) {
			t.Errorf("%v: got %+v and %v, want the error %v", errno, s, err, want)
		}
	}
}
