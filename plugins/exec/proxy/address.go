package proxy

import (
	"net/netip"
	"slices"

	"spindle/sdk/services"
)

type addressClass int

const (
	publicAddress  addressClass = iota
	localAddress                // this machine or its private network
	specialAddress              // link-local, where clouds serve credentials, and everything else that is not unicast
)

// The ranges that package netip does not classify.
var (
	localRanges   = []string{"100.64.0.0/10", "198.18.0.0/15", "fec0::/10"}
	specialRanges = []string{
		"0.0.0.0/8", "192.0.0.0/24", "240.0.0.0/4", "::/96", "64:ff9b:1::/48", "2002::/16",
		"100.100.100.200/32", "168.63.129.16/32", "fd00:ec2::/32", "fd20:ce::254/128", // clouds' instance services
	}
)

func classifyAddress(ip netip.Addr) addressClass {
	isInRange := func(prefix string) bool { return netip.MustParsePrefix(prefix).Contains(ip) }
	switch {
	case isInRange("64:ff9b::/96"): // NAT64 leads to the IPv4 address in the last four bytes
		return classifyAddress(netip.AddrFrom4([4]byte(ip.AsSlice()[12:])))
	case ip.IsLoopback():
		return localAddress
	case !ip.IsGlobalUnicast() || slices.ContainsFunc(specialRanges, isInRange):
		return specialAddress
	case ip.IsPrivate() || slices.ContainsFunc(localRanges, isInRange):
		return localAddress
	}
	return publicAddress
}

// parseLiteral returns the address of a normalized host that needs no lookup.
func parseLiteral(host string) (netip.Addr, bool) {
	if host == services.Localhost {
		host = "127.0.0.1"
	}
	ip, err := netip.ParseAddr(host)
	return ip, err == nil
}

// formatLiteral returns ip as a rule spells it.
func formatLiteral(ip netip.Addr) string {
	host, _ := services.NormalizeHost(ip.String()) // an address without a zone is always valid
	return host
}
