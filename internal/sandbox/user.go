package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/sandbox/launcher"
)

func (r Rules) user() (*launcher.User, error) {
	if r.User == "" {
		return nil, nil // It runs as Caddy does.
	}
	account, err := user.Lookup(r.User)
	if err != nil {
		if account, err = user.LookupId(r.User); err != nil {
			return nil, fmt.Errorf("there is no user %q", r.User)
		}
	}
	uid, badUser := strconv.ParseUint(account.Uid, 10, 32)
	gid, badGroup := strconv.ParseUint(account.Gid, 10, 32)
	return &launcher.User{UID: uint32(uid), GID: uint32(gid), Name: account.Username, Home: account.HomeDir}, errors.Join(badUser, badGroup)
}

// Environment turns variables of Caddy's user into those of the child's.
func (r Rules) Environment(inherited []string) ([]string, error) {
	account, err := r.user()
	if account == nil {
		return inherited, err
	}
	inherited = without(inherited, "HOME", "USER", "LOGNAME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR")
	return append(inherited, "HOME="+account.Home, "USER="+account.Name, "LOGNAME="+account.Name), err
}

func without(environment []string, names ...string) []string {
	return slices.DeleteFunc(environment, func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains(names, strings.ToUpper(name))
	})
}

// MakeFolder makes a folder for the child's user alone, unless something is there.
func (r Rules) MakeFolder(path string) error {
	account, err := r.user()
	if err != nil {
		return err
	}
	above := fs.FileMode(0o700)
	if account != nil {
		above = 0o711 // They stay Caddy's, and the child must pass through.
	}
	if err := os.MkdirAll(filepath.Dir(filepath.Clean(path)), above); err != nil {
		return err
	}
	switch err := os.Mkdir(path, 0o700); {
	case errors.Is(err, fs.ErrExist):
		return nil
	case err != nil || account == nil:
		return err
	}
	return os.Lchown(path, int(account.UID), int(account.GID))
}
