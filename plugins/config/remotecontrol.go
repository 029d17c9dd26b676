package config

import (
	"context"
	"crypto/sha1"
	"os"
	"path/filepath"
	"strings"
	"uuid"

	"spindle/internal/fileio"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

// registerRemoteControl responds as Codex does for a signed-out user, because remote control requires OpenAI's relay.
func (svc *service) registerRemoteControl() {
	const (
		accountRequired  = "remote control requires ChatGPT authentication"
		enablingRequired = "remote control pairing requires remote control to be enabled"
	)
	p := svc.plugin
	registerUnsupported(p, protocol.RemoteControlEnable, accountRequired)
	sdk.Handle(p, protocol.RemoteControlDisable, func(
		_ context.Context, _ *sdk.Call, params protocol.RemoteControlDisableParams,
	) (protocol.RemoteControlDisableResponse, error) {
		if !params.Ephemeral { // a persistent setting would be stored in the account
			return protocol.RemoteControlDisableResponse{}, protocol.InvalidRequest(protocol.KindNotSupported, accountRequired)
		}
		return protocol.RemoteControlDisableResponse(svc.getRemoteControlStatus()), nil
	})
	registerUnsupported(p, protocol.RemoteControlClientList, accountRequired)
	registerUnsupported(p, protocol.RemoteControlClientRevoke, accountRequired)
	registerUnsupported(p, protocol.RemoteControlPairingStart, enablingRequired)
	registerUnsupported(p, protocol.RemoteControlPairingStatus, enablingRequired)
	sdk.Handle(p, protocol.RemoteControlStatusRead, func(
		context.Context, *sdk.Call, protocol.Empty,
	) (protocol.RemoteControlStatusReadResponse, error) {
		return svc.getRemoteControlStatus(), nil
	})
}

func registerUnsupported[P, R any](p *sdk.Plugin, method protocol.Method[P, R], message string) {
	sdk.Handle(p, method, func(context.Context, *sdk.Call, P) (response R, _ error) {
		return response, protocol.InvalidRequest(protocol.KindNotSupported, "%s", message)
	})
}

// readRemoteControlStatus uses Codex's installation id if there is one. Otherwise it derives a stable id, without writing to
// CODEX_HOME.
func (svc *service) readRemoteControlStatus() protocol.RemoteControlStatusReadResponse {
	hostname, _ := os.Hostname() // used only for display
	stored, _ := fileio.ReadRegular(filepath.Join(svc.sources.Home, "installation_id"), 128)
	id, err := uuid.Parse(strings.TrimSpace(string(stored)))
	if err != nil {
		id = newURLUUID("file://" + hostname + svc.sources.Home)
	}
	return protocol.RemoteControlStatusReadResponse{
		Status: protocol.RemoteControlConnectionStatusDisabled, ServerName: hostname, InstallationID: id.String(),
	}
}

// newURLUUID returns the version 5 UUID of url (RFC 9562, section 5.5), which package uuid cannot generate.
func newURLUUID(url string) uuid.UUID {
	namespace := uuid.MustParse("6ba7b811-9dad-11d1-80b4-00c04fd430c8")
	digest := sha1.Sum(append(namespace[:], url...))
	digest[6] = digest[6]&0x0f | 0x50
	digest[8] = digest[8]&0x3f | 0x80
	return uuid.UUID(digest[:16])
}
