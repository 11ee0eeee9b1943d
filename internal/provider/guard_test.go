package provider

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
)

// The guard's function is asked directly, so nothing is dialled.
func TestOnlyPublicAddressesPass(t *testing.T) {
	for address, public := range map[string]bool{
		"203.0.113.7": true, "[2001:db8::7]": true,
		"127.0.0.2": false, "10.1.2.3": false, "169.254.1.1": false, "100.64.0.1": false, "0.0.0.0": false, "224.0.0.1": false,
		"[::1]": false, "[::]": false, "[::ffff:10.0.0.1]": false, "[fd00::1]": false, "[fe80::1%eth0]": false, "[64:ff9b::a00:1]": false, "name": false,
	} {
		if err := onlyPublic("tcp", address+":443", nil); (err == nil) != public {
			t.Errorf("%s: %v", address, err)
		}
	}
}

func TestTrustedHostIsReachedAndNotFollowed(t *testing.T) {
	server := httptest.NewServer(http.RedirectHandler("/elsewhere", http.StatusFound))
	defer server.Close()
	if _, err := NewGuarded(nil).Fetch(t.Context(), server.URL); !errors.Is(err, ErrNotPublic) {
		t.Errorf("untrusted: %v", err)
	}
	if answer, err := NewGuarded([]string{server.Listener.Addr().String()}).Fetch(t.Context(), server.URL); answer.Status != http.StatusFound {
		t.Errorf("trusted: HTTP %d, %v", answer.Status, err)
	}
}
