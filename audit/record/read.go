package record

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
)

// Line is an event as a file has it.
type Line struct {
	Number int       `json:"line"`
	Format int       `json:"v"`
	Time   time.Time `json:"time"`
	Prev   string    `json:"prev"`

	Kind         audit.Kind      `json:"event"`
	Gateway      string          `json:"gateway,omitempty"`
	Caller       string          `json:"caller,omitempty"`
	Conversation string          `json:"conversation,omitempty"`
	Call         int64           `json:"call,omitempty"`
	Backend      string          `json:"backend,omitempty"`
	Method       string          `json:"method,omitempty"`
	Tool         string          `json:"tool,omitempty"`
	Target       string          `json:"target,omitempty"`
	Arguments    string          `json:"arguments,omitempty"`
	Check        string          `json:"check,omitempty"`
	Rule         string          `json:"rule,omitempty"`
	Reason       string          `json:"reason,omitempty"`
	Outcome      audit.Outcome   `json:"outcome,omitempty"`
	Microseconds int64           `json:"duration_us,omitempty"`
	ID           string          `json:"id,omitempty"`
	Reviewer     string          `json:"reviewer,omitempty"`
	Body         json.RawMessage `json:"body,omitempty"`
}

// File is a record that has been read, and what its chain says of it.
type File struct {
	Lines []Line `json:"events"`
	// Broken is the first line that does not follow from the one before it, or zero.
	Broken int `json:"broken_at,omitempty"`
	// Torn are the lines that are not whole, as a crash leaves them.
	Torn []int `json:"torn,omitempty"`
	// Head is the digest of the last line, which only Caddy's log can vouch for.
	Head string `json:"head"`
}

// Read verifies the content of a file. It fails only if that is no record at all, or one of another format.
func Read(content []byte) (*File, error) {
	f, number := new(File), 0
	// We write no byte order mark and no carriage return, so those are an editor's.
	for text := range bytes.Lines(bytes.TrimRight(bytes.TrimPrefix(content, []byte("\uFEFF")), "\r\n")) {
		number++
		text = bytes.TrimRight(text, "\r\n")
		var line Line
		switch err := json.Unmarshal(text, &line); {
		case line.Format > format:
			return nil, fmt.Errorf("line %d is in format %d, and this build reads %d", number, line.Format, format)
		case err != nil || line.Format != format:
			f.Torn = append(f.Torn, number)
		default:
			if line.Number = number; line.Prev != f.Head && f.Broken == 0 {
				f.Broken = number
			}
			f.Lines = append(f.Lines, line)
		}
		f.Head = digest(text)
	}
	if f.Lines == nil {
		return nil, errors.New("no line of it is an event of the record")
	}
	return f, nil
}
