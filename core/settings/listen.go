package settings

import (
	"fmt"
	"net/netip"
	"strings"
)

// StdioAddress is the address of the single connection on stdin and stdout.
const StdioAddress = "stdio://"

// Auth is the ws_auth key: how a ws:// listener authenticates clients.
type Auth struct {
	Mode string `mapstructure:"mode"` // "", "capability-token" or "signed-bearer-token"

	TokenFile   string `mapstructure:"token_file"`
	TokenSHA256 string `mapstructure:"token_sha256"`

	SharedSecretFile    string `mapstructure:"shared_secret_file"`
	Issuer              string `mapstructure:"issuer"`
	Audience            string `mapstructure:"audience"`
	MaxClockSkewSeconds int    `mapstructure:"max_clock_skew_seconds"`
}

// CheckAddress returns an error if address is not a valid listen address.
func CheckAddress(address string) error {
	if address == StdioAddress || strings.HasPrefix(address, "unix://") {
		return nil
	}
	_, err := ParseWebSocketAddress(address)
	return err
}

// ParseWebSocketAddress parses ws://IP:PORT.
func ParseWebSocketAddress(address string) (netip.AddrPort, error) {
	hostPort, ok := strings.CutPrefix(address, "ws://")
	parsed, err := netip.ParseAddrPort(strings.TrimSuffix(hostPort, "/"))
	if !ok || err != nil {
		return parsed, fmt.Errorf("cannot listen on %q: expected stdio://, unix://, unix://PATH or ws://IP:PORT with a literal IP", address)
	}
	return parsed, nil
}
