package gateway

import (
	"context"
	"errors"
	"slices"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/upstream"
)

// maxIssuedBytes bounds the links, and the tasks, that a dossier has. It keeps the newest.
const maxIssuedBytes = 256 << 10

// issued is a resource link or a task that a backend has given the client.
type issued struct {
	Backend string `json:"backend"`
	// Name is the backend's URI or id for it, and Listed the client's.
	Name   string `json:"name"`
	Listed string `json:"listed"`
	// Tool is the backend's name for the one that made a task. Mortal is set if the task ends with its connection.
	Tool   string `json:"tool,omitempty"`
	Mortal bool   `json:"mortal,omitempty"`
}

func newest(all []issued) []issued {
	const overhead = 48
	size := 0
	for i, one := range slices.Backward(all) {
		if size += overhead + len(one.Backend) + len(one.Name) + len(one.Listed) + len(one.Tool); size > maxIssuedBytes {
			return slices.Clone(all[i+1:])
		}
	}
	return all
}

func (c *Conversation) exportLinksLocked() (links []issued) {
	if c.links != nil {
		for _, route := range c.links.Values() {
			links = append(links, issued{Backend: route.Target.Backend, Name: route.Target.Name, Listed: route.Target.ListedAs})
		}
	}
	return newest(links)
}

func (c *Conversation) importLinks(links []issued) {
	for _, link := range links {
		if c.issuedLink(link.Listed) == nil {
			c.addLink(link.Backend, link.Name, link.Listed)
		}
	}
}

// export returns the stored tasks that the table does not have, and then its own.
func (tt *taskTable) export(stored []issued) []issued {
	tt.mu.Lock()
	defer tt.mu.Unlock()
	if tt.byListed == nil {
		return stored
	}
	all := slices.DeleteFunc(slices.Clone(stored), func(one issued) bool { return tt.byListed.Contains(one.Listed) })
	for _, t := range tt.byListed.Values() {
		all = append(all, issued{t.port.backend, t.id, t.listed, t.target.Name, t.life != nil})
	}
	return newest(all)
}

// catchUp learns what has been issued at other nodes. Without the store, only that is unknown.
func (c *Conversation) catchUp(ctx context.Context) {
	if c.roams() {
		_ = c.refresh(ctx)
	}
}

var errTaskElsewhere = errors.New("the gateway's process that had it has stopped")

// recallTasks adds those that other processes have heard of to the table.
func (x *exchange) recallTasks(ctx context.Context, o *outlook) {
	x.catchUp(ctx)
	last := x.kept.last.Load()
	if last == nil {
		return
	}
	for _, one := range last.Tasks {
		if x.tasks.has(one.Listed) || one.Mortal && !x.owned() {
			continue
		}
		if route := o.toolNamed(one.Backend + ":" + one.Tool); route != nil {
			t := &task{port: o.port(route.Target.Backend), id: one.Name, listed: one.Listed, target: route.Target}
			if one.Mortal {
				t.life = upstream.LostLife(errTaskElsewhere)
			}
			x.tasks.add(t)
		}
	}
}

// findTask returns nil if the conversation has no such task.
func (x *exchange) findTask(ctx context.Context, o *outlook, listed string) *task {
	if !x.tasks.has(listed) {
		x.recallTasks(ctx, o)
	}
	return x.tasks.find(listed)
}
