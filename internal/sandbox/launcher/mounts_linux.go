package launcher

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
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
	// As a mount of its own it takes no hard link to a socket outside.
	if plan.Scratch != "" && !plan.Narrowed {
		if err := unix.Mount(plan.Scratch, plan.Scratch, "", unix.MS_BIND, ""); err != nil {
			return err
		}
	}
	if err := plan.narrow(); err != nil {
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

// narrow makes all mounts read-only but those of Write, since Landlock does not guard a file's mode, owner or times.
func (plan *Plan) narrow() error {
	if !plan.Narrowed || slices.Contains(plan.Write, "/") {
		return nil
	}
	writable := map[string]int{}
	for _, path := range plan.Write {
		// A device needs no mount to be written. A path within another gets none, so that files can be moved between them.
		if info, err := os.Stat(path); err != nil || !info.IsDir() && !info.Mode().IsRegular() || writable[path] != 0 ||
			slices.ContainsFunc(plan.Write, func(outer string) bool { return strings.HasPrefix(path, outer+"/") }) {
			continue
		}
		tree, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE) // With its covers.
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		writable[path] = tree
	}
	err := unix.MountSetattr(unix.AT_FDCWD, "/", unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	for path, tree := range writable {
		err = errors.Join(err, unix.MoveMount(tree, "", unix.AT_FDCWD, path, unix.MOVE_MOUNT_F_EMPTY_PATH), unix.Close(tree))
	}
	// The launcher has yet to write there. This fails where it was read-only before.
	_ = unix.MountSetattr(unix.AT_FDCWD, "/proc", 0, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY})
	// A new one would hide what the config names in the machine's.
	const shm = "/dev/shm"
	if _, missing := os.Stat(shm); missing != nil || err != nil ||
		slices.ContainsFunc(slices.Concat(plan.Read, plan.Write, []string{plan.Dir}), func(path string) bool { return strings.HasPrefix(path+"/", shm+"/") }) {
		return err
	}
	plan.Write = append(plan.Write, shm)
	return unix.Mount("tmpfs", shm, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=1777")
}

// workshop is covered with a tmpfs while the covers are made. Any folder would do that has nothing to guard.
const (
	workshop                     = "/proc/fs"
	fileCover, folderCover, pins = workshop + "/file", workshop + "/folder", workshop + "/pins"
)

func (plan *Plan) cover() error {
	// A file is covered with a socket, which not even root can open, and so cannot take for an empty file.
	if err := errors.Join(unix.Mount("tmpfs", workshop, "tmpfs", 0, "size=4k,mode=700"), unix.Mknod(fileCover, unix.S_IFSOCK, 0), os.Mkdir(folderCover, 0), os.Mkdir(pins, 0o700)); err != nil {
		return err
	}
	// A folder or link on the way to a guarded path could be moved away, and another made in its place. One that is a mount point
	// anywhere cannot be. So each is made one in a copy of the tree, which leaves the tree that the child uses in one piece.
	for i, path := range slices.Compact(slices.Sorted(slices.Values(plan.Pinned))) {
		if err := pin(path, filepath.Join(pins, fmt.Sprint(i))); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	for i, path := range append(plan.ReadOnly, plan.Hidden...) {
		info, err := os.Stat(path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) { // It is in a folder that is hidden already.
			continue
		}
		source := path
		if i >= len(plan.ReadOnly) && err == nil {
			source = coverFor(info)
		}
		if err := errors.Join(err, bindReadOnly(source, path)); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	// The copies of the tree have no covers, so they must be out of reach.
	return bindReadOnly(folderCover, workshop)
}

func pin(path, copied string) error {
	parent := filepath.Dir(path)
	if strings.HasPrefix(path+"/", "/proc/") || unix.Access(parent, unix.W_OK) != nil && !owns(parent) {
		return nil
	}
	// The workshop is left out of each copy, or their number of mounts would double.
	if err := errors.Join(os.Mkdir(copied, 0o700), unix.Mount("", workshop, "", unix.MS_UNBINDABLE, ""),
		unix.Mount(parent, copied, "", unix.MS_BIND|unix.MS_REC, ""), unix.Mount("", workshop, "", unix.MS_PRIVATE, "")); err != nil {
		return err
	}
	// Mounting on a name would follow a link. Through a descriptor it does not, and that works on older kernels than move_mount.
	fd, err := unix.Open(filepath.Join(copied, filepath.Base(path)), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	opened := fmt.Sprint("/proc/self/fd/", fd)
	info, err := os.Stat(opened)
	if err != nil {
		return err
	}
	return unix.Mount(coverFor(info), opened, "", unix.MS_BIND, "")
}

func coverFor(info fs.FileInfo) string {
	if info.IsDir() {
		return folderCover
	}
	return fileCover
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
