package launcher

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// mount gives the child a view of the files in which some are hidden or cannot be changed.
func (plan *Plan) mount() error {
	if !plan.Mounts {
		return nil
	}
	// What is mounted outside later on still shows here, and nothing of ours shows there.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return err
	}
	if err := plan.cover(); err != nil {
		return err
	}
	if plan.Processes {
		if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
			return err
		}
	}
	// In a mount namespace of its own, the child could shed the pins. Without /proc/sys it keeps the right.
	if err := os.WriteFile("/proc/sys/user/max_mnt_namespaces", []byte("0"), 0); err != nil && plan.Processes {
		return err
	}
	return nil
}

// workshop is covered with a tmpfs while the covers are made. Any folder would do that has nothing to guard.
const workshop = "/proc/fs"

func (plan *Plan) cover() error {
	const emptyFile, emptyFolder, pins = workshop + "/file", workshop + "/folder", workshop + "/pins"
	if err := errors.Join(unix.Mount("tmpfs", workshop, "tmpfs", 0, "size=4k,mode=700"), os.WriteFile(emptyFile, nil, 0), os.Mkdir(emptyFolder, 0), os.Mkdir(pins, 0o700)); err != nil {
		return err
	}
	// A folder above a guarded path could be moved away, and another made in its place. A folder that is a mount point
	// anywhere cannot be. So each is made one in a copy of the tree, which leaves the tree that the child uses in one piece.
	pinned := map[string]bool{}
	for _, path := range append(plan.ReadOnly, plan.Hidden...) {
		for folder := filepath.Dir(path); folder != "/" && !pinned[folder]; folder = filepath.Dir(folder) {
			pinned[folder] = true
			if err := pin(folder, filepath.Join(pins, fmt.Sprint(len(pinned))), emptyFolder); err != nil {
				return fmt.Errorf("%s: %w", folder, err)
			}
		}
	}
	for i, path := range append(plan.ReadOnly, plan.Hidden...) {
		info, err := os.Stat(path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) { // It is in a folder that is hidden already.
			continue
		}
		source := path
		if i >= len(plan.ReadOnly) && err == nil {
			source = map[bool]string{true: emptyFolder, false: emptyFile}[info.IsDir()]
		}
		if err := errors.Join(err, bindReadOnly(source, path)); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	// The copies of the tree have no covers, so they must be out of reach.
	return bindReadOnly(emptyFolder, workshop)
}

func pin(folder, copied, emptyFolder string) error {
	parent := filepath.Dir(folder)
	if strings.HasPrefix(folder+"/", "/proc/") || unix.Access(parent, unix.W_OK) != nil && !owns(parent) {
		return nil
	}
	if err := os.Mkdir(copied, 0o700); err != nil {
		return err
	}
	// The workshop is left out of each copy, or their number of mounts would double.
	return errors.Join(unix.Mount("", workshop, "", unix.MS_UNBINDABLE, ""), unix.Mount(parent, copied, "", unix.MS_BIND|unix.MS_REC, ""),
		unix.Mount("", workshop, "", unix.MS_PRIVATE, ""), unix.Mount(emptyFolder, filepath.Join(copied, filepath.Base(folder)), "", unix.MS_BIND, ""))
}

func owns(path string) bool {
	var status unix.Stat_t
	return unix.Stat(path, &status) == nil && int(status.Uid) == os.Getuid()
}

func bindReadOnly(source, target string) error {
	var system unix.Statfs_t
	if err := errors.Join(unix.Mount(source, target, "", unix.MS_BIND, ""), unix.Statfs(target, &system)); err != nil {
		return err
	}
	// A namespace may not clear these, and they have the same values in both calls.
	inherited := uintptr(system.Flags) & (unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC) //nolint:gosec // Flags.
	return unix.Mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY|inherited, "")
}
