package serverfile

import "os"

// Stamps is how some files were just before they were read. Asking again, unlike a
// watch by the system, works however an editor saves, and through links and network mounts.
type Stamps map[string]os.FileInfo

func (s Stamps) note(path string) { s[path], _ = os.Stat(path) } // A missing one is watched too.

// Changed reports whether any is no longer as it was.
func (s Stamps) Changed() bool {
	for path, before := range s {
		now, _ := os.Stat(path)
		if (before == nil) != (now == nil) ||
			now != nil && (!os.SameFile(before, now) || !before.ModTime().Equal(now.ModTime()) || before.Size() != now.Size() || before.Mode() != now.Mode()) {
			return true
		}
	}
	return false
}
