package record

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash/maphash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

// These belong to the process: during a reload two configs write the same files.
var (
	fileLocks [64]sync.Mutex
	lockSeed  = maphash.MakeSeed()
	// ends spares reading a file again for each line.
	ends, _ = lru.New[string, end](16_384) // Only a size below one fails.
)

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
	is := func(kind audit.Kind) bool { return bytes.Contains(line, []byte(`"event":"`+kind+`"`)) }
	return is(audit.ConversationEnd) || is(audit.ConversationKill) || is(audit.ConversationPause) || wasClosed && !is(audit.ConversationResume)
}

func digest(line []byte) string {
	sum := sha256.Sum256(line)
	return hex.EncodeToString(sum[:])
}

// appendLine links a line to the one before it, and returns the new end. It keeps no file open,
// so that a record which has been deleted or cannot be written any more is noticed at once.
func appendLine(path string, line wire.Object, sync bool) (next end, err error) {
	lock := &fileLocks[maphash.String(lockSeed, path)%uint64(len(fileLocks))]
	lock.Lock()
	defer lock.Unlock()
	file, err := open(path)
	if err != nil {
		return end{}, err
	}
	defer func() { err = cmp.Or(err, file.Close()) }()
	last, err := endOf(file)
	if err != nil {
		return end{}, err
	}
	// Line breaks in JSON are only ever white space.
	text := bytes.Map(func(r rune) rune {
		if r == '\n' || r == '\r' {
			return ' '
		}
		return r
	}, line.With("prev", wire.String(last.head)).Value().Visible())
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

func endOf(file *os.File) (end, error) {
	size, err := file.Seek(0, io.SeekEnd)
	if known, ok := ends.Get(file.Name()); err != nil || ok && known.size == size {
		return known, err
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
