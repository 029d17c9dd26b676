package core

import (
	"cmp"
	"fmt"
	"runtime"
	"strings"

	"spindle/internal/version"
	"spindle/sdk/control"
	"spindle/sdk/protocol"
	"spindle/sdk/wire"
)

// session is the identity and capabilities that a client sent in initialize.
type session struct {
	client     control.Client
	wireClient *wire.Client

	// suppressedNotifications and unsupportedRequests are the methods that are not sent to this client.
	suppressedNotifications map[string]bool
	unsupportedRequests     map[string]bool
}

// handleInitialize creates the connection's session and replies without waiting for any plugin.
// Plugins receive ConnectionOpened after the reply is queued.
func (h *host) handleInitialize(r *request) {
	c := r.conn
	if c.session != nil {
		h.replyError(r, protocol.InvalidRequest(protocol.KindAlreadyInitialized, "Already initialized"))
		return
	}
	params, err := protocol.Initialize.DecodeParams(r.params)
	if err != nil {
		h.replyError(r, protocol.AsError(err))
		return
	}
	info := params.ClientInfo
	if strings.ContainsFunc(info.Name, isInvalidHeaderRune) {
		const format = "Invalid clientInfo.name: '%s'. Must be a valid HTTP header value."
		h.replyError(r, protocol.InvalidRequest(protocol.KindInvalidParams, format, info.Name))
		return
	}
	c.session = newSession(c.id, info, protocol.Deref(params.Capabilities))
	h.originator = cmp.Or(h.originator, info.Name)

	// Clients parse the first x.y.z as the protocol version, so Spindle's own version comes after it.
	userAgent := fmt.Sprintf("%s/%s (%s; %s) spindle/%s (%s; %s)",
		h.originator, protocol.Version, getPlatformOS(), runtime.GOARCH, version.Number, info.Name, info.Version)
	response := protocol.InitializeResponse{
		UserAgent: userAgent, CodexHome: h.options.Home, PlatformFamily: "unix", PlatformOs: getPlatformOS(),
	}
	h.sendReply(r, protocol.MustMarshal(response), false)
	h.emitEvent(control.ConnectionOpened, c.session.client)
}

func newSession(connectionID uint64, info protocol.ClientInfo, capabilities protocol.InitializeCapabilities) *session {
	client := control.Client{
		Connection: connectionID, Name: info.Name, Version: info.Version,
		ExperimentalAPI: capabilities.ExperimentalAPI,
		Attestation:     capabilities.RequestAttestation,
		FormElicitation: capabilities.McpServerOpenaiFormElicitation,
	}
	if capabilities.Extensions != nil {
		client.Extensions = protocol.MustMarshal(capabilities.Extensions)
	}
	s := &session{client: client, suppressedNotifications: map[string]bool{}, unsupportedRequests: map[string]bool{}}
	s.wireClient = &wire.Client{
		Connection: connectionID, Name: client.Name, Version: client.Version, ExperimentalApi: client.ExperimentalAPI,
		Attestation: client.Attestation, FormElicitation: client.FormElicitation, Extensions: client.Extensions,
	}
	for _, method := range capabilities.OptOutNotificationMethods {
		s.suppressedNotifications[method] = true
	}
	if !client.ExperimentalAPI {
		for _, method := range protocol.ExperimentalNotifications {
			s.suppressedNotifications[method] = true
		}
	}
	encodedCapabilities := protocol.MustMarshal(capabilities)
	for _, gate := range protocol.ServerRequestGates {
		s.unsupportedRequests[gate.Name] = protocol.Member(encodedCapabilities, gate.Capability).Kind() != 't'
	}
	return s
}

func isInvalidHeaderRune(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f }

func getPlatformOS() string {
	if runtime.GOOS == "darwin" {
		return "macos"
	}
	return runtime.GOOS
}
