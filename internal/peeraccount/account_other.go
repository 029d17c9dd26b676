//go:build !linux

package peeraccount

import (
	"context"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"spindle/internal/subprocess"
)

const (
	lsofPath    = "/usr/sbin/lsof" // part of macOS, which has no public call for this lookup
	lsofTimeout = 10 * time.Second
)

// isOwnedBy reports whether a process of uid holds the TCP socket that is connected from source to destination.
func isOwnedBy(uid int, source, destination netip.AddrPort) (bool, error) {
	ctx, cancel := context.WithTimeout(context.Background(), lsofTimeout)
	defer cancel()
	// lsof always finds this process's end of the connection, so its exit code is 0.
	cmd := exec.CommandContext(ctx, lsofPath, "-nPw", "-Fn", "-a", "-u", strconv.Itoa(uid), fmt.Sprint("-iTCP:", source.Port()))
	output, err := subprocess.Output(cmd)
	if err != nil {
		return false, fmt.Errorf("%s: %w", lsofPath, err)
	}
	return slices.Contains(strings.Split(string(output), "\n"), fmt.Sprintf("n%s->%s", source, destination)), nil
}
