package record

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/caddymcpgateway/caddy-mcp-gateway/audit"
)

func written(t testing.TB) []byte {
	t.Helper()
	r := &Recorder{dir: t.TempDir()}
	for _, tool := range []string{"first", "second", "third"} {
		if err := r.Record(&audit.Event{Kind: audit.Call, Conversation: "c", Tool: tool}); err != nil {
			t.Fatal(err)
		}
	}
	content, err := os.ReadFile(filepath.Join(r.dir, "c.jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func TestReadFindsWhereTheChainBreaks(t *testing.T) {
	content := written(t)
	lines := bytes.SplitAfter(content, []byte("\n"))
	for name, c := range map[string]struct {
		content      []byte
		broken, torn int
	}{
		"whole":            {content, 0, 0},
		"saved on Windows": {append([]byte("\uFEFF"), bytes.ReplaceAll(content, []byte("\n"), []byte("\r\n"))...), 0, 0},
		"torn":             {content[:len(content)-9], 0, 1},
		"edited":           {bytes.Replace(content, []byte("second"), []byte("other"), 1), 3, 0},
		"garbled":          {bytes.Replace(content, []byte(`"second"`), nil, 1), 3, 1},
		"first removed":    {bytes.Join(lines[1:], nil), 1, 0},
	} {
		if f, err := Read(c.content); err != nil || f.Broken != c.broken || len(f.Torn) != c.torn {
			t.Errorf("%s: got %+v, %v", name, f, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(written(f))
	f.Fuzz(func(t *testing.T, content []byte) {
		if file, err := Read(content); err == nil && file.Broken == 0 && file.Lines[0].Number == 1 && file.Lines[0].Prev != "" {
			t.Error("a file that lacks its start passes")
		}
	})
}
