package mcp

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"spindle/plugins/mcp/session"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// retryDelay is the minimum time between a failed startup and a relaunch by a turn. The turn does not wait for the relaunch.
const retryDelay = 30 * time.Second

func (m *manager) listTools(ctx context.Context, _ *sdk.Call, scope services.McpThread, reply *sdk.Reply[[]services.McpTool]) error {
	requestedAt := time.Now()
	v, err := m.getView(ctx, scope)
	if err != nil {
		return err
	}
	// Start every grace period before waiting for any, so that they overlap.
	instances := make([]*serverInstance, len(v.servers))
	for i, s := range v.servers {
		if b := v.bindings[s.name]; b != nil {
			instances[i] = b.getToolSource(requestedAt, v.getGracePeriod())
		}
	}
	var encodedLists [][]byte
	var failures []string
	for i, instance := range instances {
		if instance == nil {
			continue
		}
		s := v.servers[i]
		if err := instance.awaitGracePeriod(ctx, s.Required); err != nil {
			return err
		}
		if instance.isReady() {
			list, err := instance.encodedTools.encode(s, instance.getTools(), instance.session.Instructions)
			if err != nil {
				return err
			}
			if len(list) > 0 {
				encodedLists = append(encodedLists, list)
			}
		} else if s.Required {
			failures = append(failures, s.name+": "+instance.err.Error())
		}
	}
	if failures != nil {
		return protocol.Internal(kindStartupFailed, "required MCP servers failed to initialize: %s", strings.Join(failures, "; "))
	}
	reply.SendJSON(slices.Concat([]byte("["), bytes.Join(encodedLists, []byte(",")), []byte("]")))
	return nil
}

// getToolSource returns the instance whose tools a turn receives.
// The tools of a crashed server remain available, because a call restarts it.
func (b *binding) getToolSource(requestedAt time.Time, grace time.Duration) *serverInstance {
	if dedicated := b.getDedicatedInstance(); dedicated != nil && dedicated.isReady() {
		return dedicated
	}
	required, retried := b.getServer().Required, false
	instance := b.getSharedInstance(func(instance *serverInstance) bool {
		retried = instance.hasFailed() && instance.startedAt.Before(requestedAt) &&
			(required || time.Since(instance.startedAt) > instance.startupDuration+retryDelay)
		return retried
	})
	if retried {
		grace = 0
	}
	instance.startGracePeriod(grace)
	return instance
}

// getServerTools returns the current tool list of the named server, or nil if it has none. It waits for a running refresh.
func (v *view) getServerTools(name string) *session.Tools {
	b := v.bindings[name]
	if b == nil {
		return nil
	}
	if instance := b.getInstance(); instance.isReady() {
		return instance.getTools()
	}
	return nil
}

// encodedToolCache caches the encoded tool list per policyKey, so that a turn only copies its bytes.
type encodedToolCache struct {
	mu       sync.Mutex
	tools    *session.Tools
	byPolicy map[string][]byte
}

// encode returns the elements of a JSON array of [services.McpTool].
func (c *encodedToolCache) encode(s *server, tools *session.Tools, instructions string) ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tools != tools {
		c.tools, c.byPolicy = tools, map[string][]byte{}
	}
	if list, ok := c.byPolicy[s.policyKey]; ok {
		return list, nil
	}
	var allowed []services.McpTool
	for _, tool := range tools.List {
		if tool.Name == "" || !s.allowsTool(tool.Name) || !isVisibleToModel(tool) || tools.RequiresTask[tool.Name] {
			continue
		}
		var readOnly *bool
		if hint := protocol.Member(tool.Annotations, "readOnlyHint").Kind(); hint == 't' || hint == 'f' {
			readOnly = new(hint == 't')
		}
		allowed = append(allowed, services.McpTool{
			Server: s.name, Name: tool.Name, Description: protocol.Deref(tool.Description), InputSchema: tool.InputSchema,
			BundleID: s.bundleID, ReadOnlyHint: readOnly, Approval: s.getApprovalMode(tool.Name, protocol.Deref(readOnly), isLowRisk(tool)),
		})
	}
	if len(allowed) > 0 {
		allowed[0].ServerInstructions = instructions
	}
	list, err := protocol.Marshal(allowed)
	if err != nil {
		return nil, err
	}
	c.byPolicy[s.policyKey] = list[1 : len(list)-1]
	return c.byPolicy[s.policyKey], nil
}

// isLowRisk reports whether the tool declares both destructiveHint and openWorldHint as false.
func isLowRisk(tool protocol.Tool) bool {
	return protocol.Member(tool.Annotations, "destructiveHint").Kind() == 'f' &&
		protocol.Member(tool.Annotations, "openWorldHint").Kind() == 'f'
}

// isVisibleToModel is false for a tool whose _meta.ui.visibility excludes "model".
func isVisibleToModel(tool protocol.Tool) bool {
	var visibility []string
	declared := protocol.Member(protocol.Member(tool.Meta, "ui"), "visibility")
	return declared.Kind() != '[' || protocol.Unmarshal(declared, &visibility) != nil || slices.Contains(visibility, "model")
}
