package sensitive

import (
	"bytes"
	"encoding/binary"
	"net/url"
	"slices"
	"strings"

	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const (
	gramSize = 4
	// With a shorter anchor the stride would be too short to gain anything.
	shortestAnchor = 8
)

// Literals finds known secrets.
type Literals struct {
	spellings [][]byte

	// An anchor is the longest part of a spelling that no usual encoder escapes. One that is in a
	// text has a gram at one of every stride bytes, so the search costs the same for any number of them.
	stride       int
	sieve        [1 << 16 / 64]uint64
	anchorsAt    map[uint32][]anchorAt
	shortAnchors [][]byte
}

type anchorAt struct {
	anchor []byte
	offset int
}

// NewLiterals returns a search for the secrets as they are, and as URLs and nested JSON spell them.
func NewLiterals(secrets []string) *Literals {
	l := &Literals{stride: 32, anchorsAt: map[uint32][]anchorAt{}}
	var spellings []string
	for _, secret := range secrets {
		quoted := wire.String(secret)
		spellings = append(spellings, secret, url.QueryEscape(secret), url.PathEscape(secret), string(quoted[1:len(quoted)-1]),
			strings.ReplaceAll(secret, "/", `\/`), strings.ReplaceAll(secret, "+", `\u002B`)) // As PHP and .NET write base64.
	}
	slices.Sort(spellings)
	for _, spelling := range slices.Compact(spellings) {
		l.spellings = append(l.spellings, []byte(spelling))
		var anchor []byte
		for part := range bytes.FieldsFuncSeq([]byte(spelling), func(r rune) bool { return r > '~' || !wire.IsPlain(byte(r)) }) { //nolint:gosec // ASCII.
			if len(part) > len(anchor) {
				anchor = part
			}
		}
		if len(anchor) < shortestAnchor {
			l.shortAnchors = append(l.shortAnchors, anchor)
			continue
		}
		grams := min(len(anchor)-gramSize+1, 32)
		for offset := range grams {
			gram := binary.LittleEndian.Uint32(anchor[offset:])
			l.sieve[hole(gram)/64] |= 1 << (hole(gram) % 64)
			l.anchorsAt[gram] = append(l.anchorsAt[gram], anchorAt{anchor, offset})
		}
		l.stride = min(l.stride, grams)
	}
	return l
}

func hole(gram uint32) uint32 { return gram * 0x9E3779B1 >> 16 }

// Empty reports whether there is nothing to find.
func (l *Literals) Empty() bool { return len(l.spellings) == 0 }

// MayBeIn reports whether a text, decoded or JSON, has the anchor of some secret.
func (l *Literals) MayBeIn(text []byte) bool {
	for i := 0; i+gramSize <= len(text); i += l.stride {
		if gram := binary.LittleEndian.Uint32(text[i:]); l.sieve[hole(gram)/64]&(1<<(hole(gram)%64)) != 0 {
			for _, candidate := range l.anchorsAt[gram] {
				if i >= candidate.offset && bytes.HasPrefix(text[i-candidate.offset:], candidate.anchor) {
					return true
				}
			}
		}
	}
	return slices.ContainsFunc(l.shortAnchors, func(anchor []byte) bool { return bytes.Contains(text, anchor) })
}

// Find appends the secrets in a decoded text.
func (l *Literals) Find(found []Match, text []byte) []Match {
	if l.Empty() || !l.MayBeIn(text) {
		return found
	}
	for _, spelling := range l.spellings {
		for i := 0; ; i += len(spelling) {
			skipped := bytes.Index(text[i:], spelling)
			if skipped < 0 {
				break
			}
			i += skipped
			found = append(found, Match{i, i + len(spelling), "credential"})
		}
	}
	return found
}

// Mask returns a decoded text with its secrets masked, or nil if it has none.
func (l *Literals) Mask(text []byte) []byte {
	if found := l.Find(nil, text); found != nil {
		return Mask(text, Merge(found))
	}
	return nil
}

// Masked returns text with each of them masked.
func (l *Literals) Masked(text string) string {
	if masked := l.Mask([]byte(text)); masked != nil {
		return string(masked)
	}
	return text
}
