package stdio

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/backends"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/sandbox"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const (
	// stopGrace is how long each step of a shutdown gets before the next, harsher one.
	stopGrace = time.Second
	// maxStderrLine is how much of a line of stderr is read; the rest is skipped.
	maxStderrLine = 16 << 10
)

// child is the transport to one process.
type child struct {
	inbox                 backends.Inbox
	cmd                   *exec.Cmd
	group                 *group
	release               func()
	stdin, stdout, stderr *os.File

	outgoing chan wire.Frame
	stopping context.Context
	stop     context.CancelFunc
	gone     chan struct{}
}

func start(ctx context.Context, cmd *exec.Cmd, rules sandbox.Rules, inbox backends.Inbox) (backends.Transport, error) {
	c := &child{inbox: inbox, cmd: cmd, outgoing: make(chan wire.Frame, 32), gone: make(chan struct{})}
	// With pipes of our own, Wait neither closes them before they are drained
	// nor waits for a grandchild that holds them.
	var theirs [3]*os.File
	var errs [3]error
	theirs[0], c.stdin, errs[0] = os.Pipe()
	c.stdout, theirs[1], errs[1] = os.Pipe()
	c.stderr, theirs[2], errs[2] = os.Pipe()
	defer closeAll(theirs[:]...)
	err := errors.Join(errs[:]...)
	if err == nil {
		cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs[0], theirs[1], theirs[2]
		c.release, err = rules.Start(ctx, cmd, func(cmd *exec.Cmd) (err error) {
			c.group, err = startInGroup(cmd)
			return err
		})
	}
	if err != nil && c.group != nil && cmd.Process != nil { // Only its launcher has started.
		_, _ = cmd.Process.Kill(), cmd.Wait()
		exited := make(chan struct{})
		close(exited)
		c.group.end(exited)
	}
	if err != nil {
		closeAll(c.stdin, c.stdout, c.stderr)
		return nil, fmt.Errorf("its command could not be started: %w", err)
	}
	c.stopping, c.stop = context.WithCancel(context.Background())
	go c.supervise()
	return c, nil
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close() // Nothing is buffered, and nil or closed files only say so.
	}
}

func (*child) SingleChannel() bool { return true }
func (*child) Stateful() bool      { return true }

func (c *child) Close() {
	c.stop()
	<-c.gone
}

// Send queues the line. A goroutine writes it, so that a cancelled call never leaves half a line behind.
func (c *child) Send(ctx context.Context, out *backends.Outbound) error {
	select {
	case c.outgoing <- out.Message.EncodeLine("", "\n"):
		return nil
	case <-ctx.Done():
		return &backends.UnsentError{Cause: context.Cause(ctx)}
	case <-c.gone:
		return nil // The inbox has the cause.
	}
}

// supervise owns the process and its goroutines. It shuts down as the
// specification says: close stdin, then SIGTERM, then SIGKILL.
func (c *child) supervise() {
	defer close(c.gone)
	exited, drained := make(chan struct{}), make(chan struct{})
	var readers, others sync.WaitGroup
	readers.Go(c.readMessages)
	readers.Go(c.readStderr)
	others.Go(c.write)
	others.Go(func() {
		_ = c.cmd.Wait() // ProcessState has the outcome.
		close(exited)
		c.stop()
	})
	others.Go(func() {
		readers.Wait()
		close(drained)
	})

	<-c.stopping.Done()
	awaitGrace(exited)
	c.group.end(exited)
	c.release()
	awaitGrace(drained) // Its last words may be the response, or the reason.
	c.inbox.Lost(fmt.Errorf("its process ended (%s)", c.cmd.ProcessState))
	closeAll(c.stdin, c.stdout, c.stderr)
	others.Wait()
}

func awaitGrace(done <-chan struct{}) {
	select {
	case <-done:
	case <-time.After(stopGrace):
	}
}

func (c *child) write() {
	defer closeAll(c.stdin)
	for {
		var frame wire.Frame
		select {
		case frame = <-c.outgoing:
		case <-c.stopping.Done():
			if len(c.outgoing) == 0 {
				return
			}
			continue
		}
		if _, err := frame.WriteTo(c.stdin); err != nil {
			c.stop()
			return
		}
	}
}

func (c *child) readMessages() {
	defer c.stop()
	lines := wire.NewLineReader(c.stopping, c.stdout, c.inbox.Limits)
	for {
		line, err := lines.Next()
		if err == nil {
			c.inbox.Receive(line)
		} else if tooLarge, ok := errors.AsType[*wire.TooLargeError](err); ok {
			c.inbox.ReceiveTooLarge(tooLarge)
		} else {
			return
		}
	}
}

func (c *child) readStderr() {
	reader := bufio.NewReaderSize(c.stderr, maxStderrLine)
	for skipping := false; ; {
		line, more, err := reader.ReadLine()
		if err != nil {
			return
		}
		if !skipping && len(line) > 0 {
			c.inbox.Output("stderr", string(line))
		}
		skipping = more
	}
}
