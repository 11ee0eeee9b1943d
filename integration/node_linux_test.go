//go:build node

package integration

import "testing"

func BenchmarkFirstCallOfServerEverything(b *testing.B) {
	benchmarkFirstCall(b, func(options ...string) string {
		return block("backend everything stdio node `"+npmProgram(b, "server-everything")+"` stdio", options...)
	})
}
