package gateway

import (
	"bytes"
	"context"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/catalog"
	"github.com/caddymcpgateway/caddy-mcp-gateway/wire"
)

const (
	// maxLinks bounds the unlisted resources that a conversation can still read, and maxLinkURI their URIs.
	maxLinks   = 4096
	maxLinkURI = 4096
)

func (c *Conversation) issuedLink(uri string) *catalog.Route {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.links == nil {
		return nil
	}
	route, _ := c.links.Get(uri)
	return route
}

// publishResources makes the resources that a result names lead back to the
// backend that named them. With one backend they all do already.
func (x *exchange) publishResources(ctx context.Context, p *passage, result wire.Object) wire.Object {
	if len(p.outlook.ports) == 1 {
		return result
	}
	publish := func(holder wire.Value) wire.Value {
		uri := holder.Get("uri").Text()
		if listed := x.publishURI(p, uri); listed != uri {
			return holder.Object().With("uri", wire.String(listed)).Value()
		}
		return nil
	}
	within := func(key string, edit func(wire.Value) wire.Value) func(wire.Value) wire.Value {
		return func(holder wire.Value) wire.Value {
			if edited := edit(holder.Get(key)); edited != nil {
				return holder.Object().With(key, edited).Value()
			}
			return nil
		}
	}
	block := func(block wire.Value) wire.Value {
		switch block.Get("type").Text() {
		case "resource_link":
			return publish(block)
		case "resource":
			return within("resource", publish)(block)
		}
		return nil
	}
	each := func(edit func(wire.Value) wire.Value) func(wire.Value) wire.Value {
		return func(array wire.Value) wire.Value { return array.MapElements(edit) }
	}
	key, edit := "content", each(block)
	switch p.request.Method {
	case wire.MethodReadResource:
		key, edit = "contents", each(publish)
	case wire.MethodGetPrompt:
		key, edit = "messages", each(within("content", block))
	case wire.MethodGetTask:
		key, edit = "result", within("content", each(block))
	}
	// Searching is far cheaper than walking a large result again.
	if value := result.Get(key); bytes.Contains(value, []byte(`"uri"`)) {
		if p.request.Method != wire.MethodReadResource || x.lookUp(p.outlook, catalog.Resources, p.Target.ListedAs) == nil {
			x.catchUp(ctx)
		}
		defer func() {
			if x.roams() && x.kept.behind.Load() { // The client may take a link to another node at once.
				x.saveSoon(ctx)
			}
		}()
		if edited := edit(value); edited != nil {
			return result.With(key, edited)
		}
	}
	return result
}

// publishURI returns the URI under which the client can read a backend's resource.
func (x *exchange) publishURI(p *passage, uri string) string {
	backend := p.port.backend
	if p.request.Method == wire.MethodReadResource && uri == p.Target.Name {
		return p.Target.ListedAs
	}
	if uri == "" || len(uri) > maxLinkURI {
		return uri
	}
	listed := uri
	for {
		route := x.lookUp(p.outlook, catalog.Resources, listed)
		if route == nil {
			break
		}
		if route.Target.Backend == backend && route.Target.Name == uri {
			return listed
		}
		if listed != uri { // Another backend has claimed the alias too; the link stays, and wins in this conversation.
			break
		}
		listed = catalog.AliasURI(backend, listed)
	}
	x.addLink(backend, uri, listed)
	x.kept.behind.Store(true)
	return listed
}

func (c *Conversation) addLink(backend, uri, listed string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.links == nil {
		c.links = newLRU[string, *catalog.Route](maxLinks)
	}
	c.links.Add(listed, catalog.UnlistedResource(backend, uri, listed))
}
