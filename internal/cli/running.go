package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"
)

// running is the Caddy that a command asks, through its admin endpoint.
type running struct {
	address, config, adapter, gateway string
	// token is a reviewer's.
	token string
}

// adminCommand completes a command that asks a running Caddy.
func adminCommand(cmd *cobra.Command, run func(p *printer, caddy *running, args []string) error) *cobra.Command {
	caddy, flags := new(running), cmd.Flags()
	flags.StringVar(&caddy.address, "address", "", "The admin endpoint's address")
	flags.StringVarP(&caddy.config, "config", "c", "", "A config to take that address from")
	flags.StringVarP(&caddy.adapter, "adapter", "a", "", "The adapter for that config")
	flags.StringVar(&caddy.gateway, "gateway", "", "The gateway's name, if there are several")
	return command(cmd, func(p *printer, args []string) error {
		if err := caddy.find(cmd.Context()); err != nil {
			return err
		}
		return run(p, caddy, args)
	})
}

// find prefers what the user has said, then a "caddy mcp serve", then the Caddyfile at hand.
func (c *running) find(ctx context.Context) (err error) {
	if c.config == "" {
		c.address = cmp.Or(c.address, os.Getenv("CADDY_ADMIN"))
	}
	if c.address = strings.TrimSuffix(strings.TrimPrefix(c.address, "http://"), "/"); c.address != "" {
		return nil
	}
	if c.config == "" {
		switch served := liveSockets(ctx); len(served) {
		case 0:
		case 1:
			c.address = served[0]
			return nil
		default:
			return errors.New("several gateways of \"caddy mcp serve\" are running; choose one with\n\t--address " + strings.Join(served, "\n\t--address "))
		}
	}
	config, file, _, err := caddycmd.LoadConfig(c.config, c.adapter)
	if err == nil {
		c.address, err = caddycmd.DetermineAdminAPIAddress("", config, file, c.adapter)
	}
	return err
}

func liveSockets(ctx context.Context) (addresses []string) {
	entries, _ := os.ReadDir(socketFolder()) // There may never have been one.
	for _, entry := range entries {
		path := filepath.Join(socketFolder(), entry.Name())
		if conn, err := new(net.Dialer).DialContext(ctx, "unix", path); err == nil {
			_ = conn.Close()
			addresses = append(addresses, "unix/"+path)
		}
	}
	return addresses
}

// ask makes a request below /mcp_gateway/. The body may be nil.
func ask[T any](c *running, method string, body any, path ...string) (answer T, err error) {
	var content bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&content).Encode(body); err != nil {
			return answer, err
		}
	}
	uri, header := "/mcp_gateway", http.Header{}
	for _, element := range path {
		uri += "/" + url.PathEscape(element)
	}
	if c.token != "" {
		header.Set("Authorization", "Bearer "+c.token)
	}
	response, err := caddycmd.AdminAPIRequest(c.address, method, uri+"?gateway="+url.QueryEscape(c.gateway), header, &content)
	if err != nil {
		return answer, c.failure(err)
	}
	defer func() { _ = response.Body.Close() }()
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return answer, exitUnreachable.because(fmt.Errorf("%s does not answer as Caddy's admin endpoint does (%w)", c.address, err))
	}
	return answer, nil
}

// failure takes apart the text that is all that Caddy's client gives.
func (c *running) failure(err error) error {
	if _, cause, unreached := strings.Cut(err.Error(), "performing request: "); unreached {
		return exitUnreachable.because(fmt.Errorf("no Caddy answers at %s; start it, or give --address or --config (%s)", c.address, cause))
	}
	var refusal struct {
		Error string `json:"error"`
	}
	if i := strings.IndexByte(err.Error(), '{'); i >= 0 && json.Unmarshal([]byte(err.Error()[i:]), &refusal) == nil && refusal.Error != "" {
		return errors.New(refusal.Error)
	}
	return err
}
