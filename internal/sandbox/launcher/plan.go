// Package launcher is what Caddy's binary does when it is started again to confine a child. Confinement cannot be
// undone, so it needs a process of its own. It imports little, so that it starts before the rest of Caddy has initialised.
package launcher

// Name is the first argument that makes the binary a launcher.
const Name = "mcp-gateway-sandbox"

// ProxyPort is where the proxy listens, in a child's own network.
const ProxyPort = 3128

// Means is what a system lets the launcher use.
type Means struct {
	// Mounts is a user and a mount namespace, and Processes also one for process ids.
	Mounts, Processes bool
	// Connections is a filter through which Caddy makes the child's connections for it.
	Connections bool
	// Landlock is the version of that interface, or 0.
	Landlock int
}

// Plan is what Caddy sends a launcher. The child's environment is in it, so that no variable, such as LD_PRELOAD, acts on the launcher.
type Plan struct {
	Means
	// Path is empty for a trial, which runs nothing.
	Path      string
	Args, Env []string
	Dir       string

	Hidden, ReadOnly []string
	// Pinned is folders and links that cannot be moved or removed.
	Pinned []string
	// Narrowed limits files to Read and Write.
	Narrowed    bool
	Read, Write []string
	// Scratch is its own TMPDIR, if it has one. That is in Write too.
	Scratch string
	// OwnNetwork has only loopback, with a proxy if that is set.
	OwnNetwork, Proxy bool
	User              *User
	Memory            uint64
}

// LimitsSockets reports whether the child is kept from services on Unix sockets, any of which could undo its other limits.
func (plan *Plan) LimitsSockets() bool { return plan.Narrowed || plan.OwnNetwork || plan.User != nil }

// User is who a child runs as.
type User struct {
	UID, GID   uint32
	Name, Home string
}

// The launcher's messages start with one of these bytes.
const (
	// SaysFilter and SaysProxy come with a descriptor.
	SaysFilter  = 'f'
	SaysProxy   = 'p'
	SaysStarted = 's'
	// SaysFailed is followed by a byte with the errno or 0, and the cause.
	SaysFailed = 'e'
)
