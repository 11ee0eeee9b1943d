package sandbox

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// onSpareThread runs work on a thread that ends with it, so that work may change what the kernel keeps for each thread.
func onSpareThread(work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			done <- work()
			return
		}
		// The first thread never ends. While it is held here, the next try gets another.
		defer runtime.UnlockOSThread()
		done <- onSpareThread(work)
	}()
	return <-done
}
