package mcphandler

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/router"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/secrets"
	"github.com/caddymcpgateway/caddy-mcp-gateway/internal/syntax"
	"github.com/caddymcpgateway/caddy-mcp-gateway/store"
)

const (
	auditNamespace       = "mcp_gateway.audit"
	authNamespace        = "mcp_gateway.auth"
	backendsNamespace    = "mcp_gateway.backends"
	checksNamespace      = "mcp_gateway.checks"
	credentialsNamespace = "mcp_gateway.credentials" //nolint:gosec // A name.
	storesNamespace      = "mcp_gateway.stores"
)

// UnmarshalCaddyfile reads:
//
//	mcp_gateway [<name>] {
//		path <path>
//		public_url <url>
//		origins <origins...>
//		idle_timeout <duration>
//		drain_timeout <duration>
//		max_message <size>
//		max_buffered <size>
//		max_conversations <in all> [<per caller>]
//		max_processes <in all> [<per caller>]
//		max_name_length <n>
//		secret <base64 key> [<retired keys...>]
//		backend <name> <type> ...
//		servers_from <files...>
//		expose <mode> ...
//		auth <source> ...
//		store <type> ...
//		<check> ...
//		<audit sink> ...
//	}
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	args, err := syntax.Args(d, "mcp_gateway [<name>] { ... }", 0, 1)
	if err != nil {
		return err
	}
	if len(args) == 1 {
		if h.Name = args[0]; h.validName() != nil {
			return d.Errf("%w. The directive takes no matcher; to move the endpoint, put path <path> in its block", h.validName())
		}
	}
	options := h.caddyfileOptions()
	err = options.Block(d, func() error {
		switch name := d.Val(); {
		case name == "backend":
			return h.readBackend(d)
		case name == "auth":
			return h.readAuth(d)
		case name == "store":
			return h.readStore(d)
		case name == "expose" && h.Expose != nil:
			return d.Err("expose is set twice; keep one")
		case name == "expose":
			h.Expose = new(router.Expose)
			return h.Expose.UnmarshalCaddyfile(d.NewFromNextSegment())
		case isCheck(name):
			return readCheck(d, &h.ChecksRaw)
		case slices.Contains(syntax.ModuleNames(auditNamespace), name):
			sink, err := readModule(d, "an audit sink", auditNamespace, "sink")
			h.AuditRaw = append(h.AuditRaw, sink)
			return err
		}
		return syntax.Unknown(d, "an option of mcp_gateway",
			slices.Concat(options.Names(), []string{"backend", "auth", "expose", "store"}, syntax.ModuleNames(checksNamespace), syntax.ModuleNames(auditNamespace)))
	})
	if err == nil && len(h.Backends) == 0 && len(h.ServersFrom) == 0 {
		return d.Err("mcp_gateway has no backend; add a line such as: backend <name> stdio <command> [<args...>]")
	}
	return syntax.Then(d, err, h.validStore)
}

func (h *Handler) caddyfileOptions() syntax.Options {
	return syntax.Options{
		"path":              syntax.Text("/<path>", &h.Path).Checked(h.validPath),
		"public_url":        syntax.Text("<url>", &h.PublicURL).Checked(h.validPublicURL),
		"origins":           syntax.List("<origins...>", &h.Origins, validOrigin),
		"servers_from":      syntax.List("<files...>", &h.ServersFrom, secrets.Check),
		"idle_timeout":      syntax.Duration(&h.IdleTimeout),
		"drain_timeout":     syntax.Duration(&h.DrainTimeout),
		"max_conversations": syntax.Counts("<in all> [<per caller>]", &h.MaxConversations, &h.MaxConversationsPerCaller),
		"max_processes":     syntax.Counts("<in all> [<per caller>]", &h.MaxProcesses, &h.MaxProcessesPerCaller),
		"max_name_length":   syntax.Counts("<n>", &h.MaxNameLength).Checked(h.validMaxName),
		"max_message":       syntax.Size(&h.MaxMessage).Checked(h.validMaxMessage),
		"max_buffered":      syntax.Size(&h.MaxBuffered).Checked(h.validMaxBuffered),
		"secret": {Usage: "<base64 key> [<retired keys...>]", Least: 1, Most: syntax.Many, Set: func(args []string) (err error) {
			h.Secret, h.RetiredSecrets = args[0], args[1:]
			for _, secret := range args {
				if err = cmp.Or(err, secrets.Check(secret)); err == nil && !secrets.HasPlaceholder(secret) {
					_, err = store.ParseSecret(secret)
				}
			}
			return err
		}},
	}
}

func isCheck(name string) bool { return slices.Contains(syntax.ModuleNames(checksNamespace), name) }

// readModule has the module that the current token names read its own line and block.
func readModule(d *caddyfile.Dispenser, what, namespace, inlineKey string) (json.RawMessage, error) {
	name := d.Val()
	if known := syntax.ModuleNames(namespace); !slices.Contains(known, name) {
		return nil, syntax.Unknown(d, what, known)
	}
	module, err := caddyfile.UnmarshalModule(d, namespace+"."+name)
	if err != nil {
		return nil, err
	}
	return caddyconfig.JSONModuleObject(module, inlineKey, name, nil), nil
}

func readCheck(d *caddyfile.Dispenser, into *[]json.RawMessage) error {
	if names, _ := checkNames(*into); slices.Contains(names, d.Val()) {
		return d.Errf("%s is set up twice here; merge the two blocks", d.Val())
	}
	check, err := readModule(d, "a check", checksNamespace, "check")
	*into = append(*into, check)
	return err
}

func (h *Handler) readAuth(d *caddyfile.Dispenser) error {
	if !d.NextArg() {
		return d.Err("too few arguments; write: auth <source>, such as auth static { <user> <token> }")
	}
	source, err := readModule(d, "an identity source", authNamespace, "source")
	h.AuthRaw = append(h.AuthRaw, source)
	return err
}

func (h *Handler) readStore(d *caddyfile.Dispenser) (err error) {
	switch {
	case h.StoreRaw != nil:
		return d.Err("store is set twice; keep one")
	case !d.NextArg():
		return d.Err("too few arguments; write: store valkey <redis:// URL> { advertise <this node's endpoint URL> }")
	}
	h.StoreRaw, err = readModule(d, "a type of store", storesNamespace, "type")
	return err
}

func (b *Backend) readCredentials(d *caddyfile.Dispenser) (err error) {
	switch {
	case b.CredentialsRaw != nil:
		return d.Err("credentials is set twice; keep one")
	case !d.NextArg():
		return d.Errf("too few arguments; write: credentials %s", strings.Join(syntax.ModuleNames(credentialsNamespace), "|"))
	}
	b.CredentialsRaw, err = readModule(d, "a type of credentials", credentialsNamespace, "type")
	return err
}

// readBackend takes the settings, credentials and checks out of a backend's block, and gives its module the rest.
func (h *Handler) readBackend(d *caddyfile.Dispenser) error {
	var head []caddyfile.Token
	for d.NextArg() {
		head = append(head, d.Token())
	}
	if len(head) < 2 || len(head) == 2 && slices.Contains(syntax.ModuleNames(backendsNamespace), head[0].Text) {
		return d.Err("too few arguments; write: backend <name> stdio <command> [<args...>], or backend <name> http|sse <url>")
	}
	b := &Backend{Name: head[0].Text}
	if err := validBackendName(b.Name, h.Backends); err != nil {
		return d.WrapErr(err)
	}
	var opening caddyfile.Token
	if d.Next() {
		opening = d.Token()
		d.Prev()
	}
	var own []caddyfile.Token
	err := b.CaddyfileOptions().Block(d, func() error {
		if isCheck(d.Val()) {
			return readCheck(d, &b.ChecksRaw)
		}
		if d.Val() == "credentials" {
			return b.readCredentials(d)
		}
		own = append(own, d.NextSegment()...)
		return nil
	})
	if err != nil {
		return err
	}
	tokens := head[1:]
	if len(own) > 0 {
		tokens = slices.Concat(tokens, []caddyfile.Token{opening}, own, []caddyfile.Token{d.Token()})
	}
	module := caddyfile.NewDispenser(tokens)
	module.Next()
	b.TransportRaw, err = readModule(module, "a type of backend", backendsNamespace, "type")
	h.Backends = append(h.Backends, b)
	return err
}
