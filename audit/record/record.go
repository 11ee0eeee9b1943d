// Package record is the audit sink that keeps a hash-chained file for each conversation.
package record

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/private"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/secrets"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/syntax"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

func init() { caddy.RegisterModule(Recorder{}) }

// format is the "v" of each line. A change to the meaning of any field gets a new number.
const format = 1

// Recorder appends each event to <dir>/<gateway>/<conversation>.jsonl, and those of
// no conversation to gateway-<date>.jsonl. A call that cannot be recorded is refused.
type Recorder struct {
	// The folder. It is created when it is first needed.
	Dir string `json:"dir,omitempty"`

	// How long after its last event a file is deleted. Default: 90d.
	Keep caddy.Duration `json:"keep,omitempty"`

	// Whether arguments and results are recorded, with secrets and personal data masked. Default: false.
	Bodies bool `json:"bodies,omitempty"`

	// Whether each call waits until its line is on disk, and so survives a loss of power too. Default: false.
	Sync bool `json:"sync,omitempty"`

	dir    string
	logger *zap.Logger
}

// CaddyModule returns the Caddy module information.
func (Recorder) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "mcp_gateway.audit.record", New: func() caddy.Module { return new(Recorder) }}
}

// Provision resolves the folder. It writes nothing.
func (r *Recorder) Provision(ctx caddy.Context) (err error) {
	if r.Dir == "" || r.Keep < 0 {
		return errors.New("record needs a dir, and keep must be positive")
	}
	if r.dir, err = new(secrets.Expander).Expand(r.Dir); err == nil {
		r.dir, err = filepath.Abs(r.dir)
	}
	r.logger = ctx.Logger()
	private.Keep(r.dir, private.HiddenFolder)
	return err
}

// WantsBodies implements [audit.BodySink].
func (r *Recorder) WantsBodies() bool { return r.Bodies }

// Record implements [audit.Sink].
func (r *Recorder) Record(event *audit.Event) error {
	// Anyone can be refused at the door, and must not be able to fill the disk that calls depend on.
	if event.Caller == "" && event.Kind == audit.Denial {
		return nil
	}
	now := time.Now().UTC()
	name := event.Conversation
	if name == "" {
		name = "gateway-" + now.Format(time.DateOnly)
	}
	path := filepath.Join(r.dir, event.Gateway, name+".jsonl")
	last, err := appendLine(path, r.lineOf(event, now), r.Sync && event.Kind == audit.Call)
	// Nothing in a file vouches for its last line, so that is put where a forger of the file may not reach.
	if err == nil && last.closed {
		r.logger.Info("record closed", zap.String("file", path), zap.String("head", last.head))
	}
	return err
}

// lineOf returns an object without its closing brace.
func (r *Recorder) lineOf(event *audit.Event, now time.Time) []byte {
	line := strconv.AppendInt(append(make([]byte, 0, 512+len(event.Body)), `{"v":`...), format, 10)
	line = append(now.AppendFormat(append(line, `,"time":"`...), time.RFC3339Nano), '"')
	add := func(key string, value wire.Value) {
		line = append(append(append(append(line, `,"`...), key...), `":`...), value...)
	}
	add("event", wire.String(string(event.Kind)))
	for key, value := range event.Texts() {
		add(key, wire.String(value))
	}
	if event.Call != 0 {
		add("call", wire.Int(event.Call))
	}
	if event.Duration != 0 {
		add("duration_us", wire.Int(event.Duration.Microseconds()))
	}
	if r.Bodies && event.Body != nil {
		add("body", event.Body.OneLine())
	}
	return line
}

var ownFile = regexp.MustCompile(`^([a-z2-7]{16}|gateway-\d{4}-\d\d-\d\d)\.jsonl$`)

// Prune implements [audit.PruningSink]. It leaves alone what it has not written.
func (r *Recorder) Prune(ctx context.Context, gateway string) error {
	dir, before := filepath.Join(r.dir, gateway), time.Now().Add(-cmp.Or(time.Duration(r.Keep), 90*24*time.Hour))
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if info, statErr := entry.Info(); statErr == nil && ctx.Err() == nil && ownFile.MatchString(entry.Name()) && info.ModTime().Before(before) {
			err = cmp.Or(err, os.Remove(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

// UnmarshalCaddyfile reads:
//
//	record <dir> {
//		keep <duration>
//		bodies [on|off]
//		sync [on|off]
//	}
func (r *Recorder) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	bodies, sync := new(false), new(false)
	err := syntax.Options{"keep": syntax.Duration(&r.Keep), "bodies": syntax.Flag(&bodies), "sync": syntax.Flag(&sync)}.
		Line(d, syntax.Text("<dir>", &r.Dir).Checked(func() error { return secrets.Check(r.Dir) }))
	r.Bodies, r.Sync = *bodies, *sync
	return err
}

var (
	_ caddy.Provisioner     = (*Recorder)(nil)
	_ caddyfile.Unmarshaler = (*Recorder)(nil)
	_ audit.BodySink        = (*Recorder)(nil)
	_ audit.PruningSink     = (*Recorder)(nil)
)
