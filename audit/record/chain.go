package record

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash/maphash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	lru "github.com/hashicorp/golang-lru/v2"
	"go.uber.org/zap"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// These belong to the process: during a reload two configs write the same files.
var (
	slots    [256]slot
	slotSeed = maphash.MakeSeed()
	// ends spares reading a file again for each line.
	ends, _ = lru.New[string, end](16_384) // Only a size below one fails.
)

// keepOpen is how long a file stays open for further lines.
const keepOpen = time.Second

// slot is the lock of the files whose paths lead to it, and keeps the latest of them open for a moment.
type slot struct {
	mu   sync.Mutex
	file *os.File
	// opened is what the file was then.
	opened os.FileInfo
}

// openLocked also returns the file's size. It looks at the path each time, so that a record which
// has been deleted, replaced or closed to writing is noticed at once.
func (s *slot) openLocked(path string) (file *os.File, size int64, err error) {
	if s.file != nil && s.file.Name() == path {
		if now, err := os.Stat(path); err == nil && os.SameFile(now, s.opened) && now.Mode() == s.opened.Mode() {
			return s.file, now.Size(), nil
		}
	}
	s.closeLocked()
	if file, err = open(path); err != nil {
		return nil, 0, err
	}
	if s.opened, err = file.Stat(); err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	s.file = file
	time.AfterFunc(keepOpen, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.file == file {
			s.closeLocked()
		}
	})
	return file, s.opened.Size(), nil
}

func (s *slot) closeLocked() {
	if s.file == nil {
		return
	}
	if err := s.file.Close(); err != nil { // A network folder may report a failed write only now.
		caddy.Log().Error("the end of a record may be lost; use sync", zap.Error(err))
	}
	s.file = nil
}

// end is how a file ends.
type end struct {
	size int64
	// head is the SHA-256 of its last line, or "" if it has none.
	head string
	// torn is set if a crash or a full disk cut that line short.
	torn bool
	// closed is set if its conversation has ended, or left this process. A call that this interrupts, or a held one, can still add lines.
	closed bool
}

// closes reports whether a file is closed after a line.
func closes(line []byte, wasClosed bool) bool {
	_, event, _ := bytes.Cut(line, []byte(`"event":"`))
	switch event, _, _ = bytes.Cut(event, []byte(`"`)); audit.Kind(event) {
	case audit.ConversationEnd, audit.ConversationKill, audit.ConversationPause:
		return true
	case audit.ConversationResume:
		return false
	default:
		return wasClosed
	}
}

func digest(line []byte) string {
	sum := sha256.Sum256(line)
	return hex.EncodeToString(sum[:])
}

// appendLine links a line, which is an object without its closing brace, to the one before it, and returns the new end.
func appendLine(path string, line []byte, sync bool) (next end, err error) {
	s := &slots[maphash.String(slotSeed, path)%uint64(len(slots))]
	s.mu.Lock()
	defer s.mu.Unlock()
	file, size, err := s.openLocked(path)
	if err != nil {
		return end{}, err
	}
	last, err := endOf(file, size)
	if err != nil {
		return end{}, err
	}
	text := wire.Value(append(append(append(line, `,"prev":"`...), last.head...), `"}`...)).Visible()
	next = end{head: digest(text), closed: closes(text, last.closed)}
	// A torn line stays, and is a link like any other: nothing that was written is ever changed.
	if last.torn {
		text = append([]byte("\n"), text...)
	}
	written, err := file.Write(append(text, '\n'))
	if err != nil {
		return end{}, err
	}
	next.size = last.size + int64(written)
	if ends.Add(path, next); sync {
		err = file.Sync()
	}
	return next, err
}

func open(path string) (*os.File, error) {
	const flags = os.O_RDWR | os.O_APPEND | os.O_CREATE
	file, err := os.OpenFile(path, flags, 0o600) //nolint:gosec // The operator's folder, and names of our own.
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(filepath.Dir(path), 0o700); err == nil {
			return os.OpenFile(path, flags, 0o600) //nolint:gosec // Likewise.
		}
	}
	return file, err
}

func endOf(file *os.File, size int64) (_ end, err error) {
	if known, ok := ends.Get(file.Name()); ok && known.size == size {
		return known, nil
	}
	var last []byte
	closed := false
	for lines := bufio.NewReader(io.NewSectionReader(file, 0, size)); err == nil; {
		var line []byte
		if line, err = lines.ReadBytes('\n'); len(line) > 0 {
			last, closed = line, closes(line, closed)
		}
	}
	if !errors.Is(err, io.EOF) {
		return end{}, err
	}
	if last == nil {
		return end{}, nil
	}
	text, whole := bytes.CutSuffix(last, []byte("\n"))
	return end{size: size, head: digest(text), torn: !whole, closed: closed}, nil
}
