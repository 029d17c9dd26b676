package sandbox

import (
	"encoding/binary"
	"testing"

	"golang.org/x/sys/unix"

	"spindle/internal/assert"
)

// The supervisor meets a closed port only on kernels with Landlock ABI 4 to 8, which a process cannot simulate.
func TestIsClosedPort_BySocketType(t *testing.T) {
	layout := &Layout{ClosedPorts: []uint16{4500}}
	for _, test := range []struct {
		name     string
		kind     int
		port     uint16
		expected bool
	}{
		{"TCP to the closed port", unix.SOCK_STREAM, 4500, true},
		{"TCP to another port", unix.SOCK_STREAM, 4501, false},
		{"UDP to the closed port", unix.SOCK_DGRAM, 4500, false},
	} {
		socket, err := unix.Socket(unix.AF_INET, test.kind|unix.SOCK_CLOEXEC, 0)
		assert.NoError(t, err)
		address := binary.BigEndian.AppendUint16(binary.NativeEndian.AppendUint16(nil, unix.AF_INET), test.port)
		assert.Equal(t, test.name, isClosedPort(layout, socket, address), test.expected)
		closeFD(socket)
	}
}
