package launcher

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// ScopesSignals is the first version of Landlock that does.
	ScopesSignals = 6
	// LimitsFiles is the first in which a file that cannot be written cannot be truncated either.
	LimitsFiles = 3

	reading = unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR
	// anything is every right up to truncation, and ofFiles those that a single file can have.
	anything = unix.LANDLOCK_ACCESS_FS_TRUNCATE<<1 - 1
	ofFiles  = unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE
)

// LandlockVersion returns 0 if the kernel has none.
func LandlockVersion() int {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0
	}
	return int(version)
}

// restrict puts the child in a domain. Whatever that limits, it also keeps the child from the memory and environment of processes outside.
func (plan *Plan) restrict() error {
	var attributes unix.LandlockRulesetAttr
	granted := map[string]uint64{}
	switch {
	case plan.Narrowed:
		attributes.Handled_access_fs = anything
		for _, path := range plan.Read {
			granted[path] = reading
		}
		for _, path := range plan.Write {
			granted[path] = anything
		}
	case plan.Landlock >= ScopesSignals:
	case plan.Landlock >= 2 && !plan.Processes: // A domain must limit something. In version 1 that would include moving any file.
		attributes.Handled_access_fs, granted["/"] = unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK|unix.LANDLOCK_ACCESS_FS_REFER, unix.LANDLOCK_ACCESS_FS_REFER
	default:
		return nil
	}
	if plan.Landlock >= ScopesSignals {
		attributes.Scoped = unix.LANDLOCK_SCOPE_SIGNAL
	}
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attributes)), unsafe.Sizeof(attributes), 0) //nolint:gosec // As the kernel wants it.
	if errno != 0 {
		return errno
	}
	for path, rights := range granted {
		if err := grant(ruleset, path, rights); err != nil && !errors.Is(err, unix.ENOENT) { // What is missing is granted to nobody.
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

func grant(ruleset uintptr, path string, rights uint64) error {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	var status unix.Stat_t
	if unix.Fstat(fd, &status) == nil && status.Mode&unix.S_IFMT != unix.S_IFDIR {
		rights &= ofFiles
	}
	rule := unix.LandlockPathBeneathAttr{Allowed_access: rights, Parent_fd: int32(fd)}                                                                           //nolint:gosec // A descriptor.
	if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0); errno != 0 { //nolint:gosec // As the kernel wants it.
		return errno
	}
	return nil
}
