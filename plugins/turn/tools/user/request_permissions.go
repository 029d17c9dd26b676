package user

import (
	"context"
	_ "embed" // for go:embed
	"errors"
	"fmt"
	"slices"
	"time"

	"spindle/internal/fileio"
	"spindle/plugins/turn/approval"
	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
)

//go:embed request_permissions.md
var requestPermissionsDefinition string

var requestPermissions = tool.Builtin{
	Name: "request_permissions", Definition: requestPermissionsDefinition, UsesEnvironment: true,
	IsEnabled: func(snapshot *turnconfig.Snapshot) bool { return snapshot.Config.Features["request_permissions_tool"] },
}

type requestPermissionsArgs struct {
	Permissions struct {
		FileSystem *struct {
			Read  []string `json:"read"`
			Write []string `json:"write"`
		} `json:"file_system"`
		Network *protocol.AdditionalNetworkPermissions `json:"network"`
	} `json:"permissions"`
	Reason        *string `json:"reason"`
	EnvironmentID string  `json:"environment_id"`
}

type requestPermissionsResult struct {
	approval.PermissionGrant
	Scope protocol.PermissionGrantScope `json:"scope"`
}

// NewRequestPermissions returns the request_permissions tool.
func NewRequestPermissions() tool.Tool { return requestPermissions.Bind(runRequestPermissions) }

func runRequestPermissions(ctx context.Context, call *tool.Call, args requestPermissionsArgs) (tool.Result, error) {
	if !call.Snapshot.ApprovalPolicy().AllowsPermissionRequests {
		return nil, errors.New("request_permissions rejected: the approval policy does not allow asking")
	}
	target, err := call.ResolveTarget(args.EnvironmentID)
	if err != nil {
		return nil, err
	}
	requested := protocol.RequestPermissionProfile{Network: args.Permissions.Network}
	if files := args.Permissions.FileSystem; files != nil {
		requested.FileSystem = &protocol.AdditionalFileSystemPermissions{}
		requested.FileSystem.Read = addEntries(requested.FileSystem, target.Cwd, files.Read, protocol.FileSystemAccessModeRead)
		requested.FileSystem.Write = addEntries(requested.FileSystem, target.Cwd, files.Write, protocol.FileSystemAccessModeWrite)
	} else if requested.Network == nil {
		return nil, tool.NewArgumentError("`permissions` is empty")
	}
	// A hook that allows the request grants all of it, for the turn.
	response := protocol.PermissionsRequestApprovalResponse{Permissions: protocol.GrantedPermissionProfile(requested)}
	err = call.Approve(ctx, approval.Request{PromptUser: func(ctx context.Context) (_ approval.Decision, err error) {
		response, err = call.User().RequestApproval(ctx, protocol.ItemPermissionsRequestApproval, protocol.PermissionsRequestApprovalParams{
			ThreadID: call.Snapshot.ThreadID, TurnID: call.Snapshot.TurnID, ItemID: call.ID, StartedAtMs: time.Now().UnixMilli(),
			EnvironmentID: new(target.PublicEnvironmentID()), Cwd: target.Cwd, Reason: args.Reason, Permissions: requested,
		})
		return approval.Accept, err // the user declines by granting nothing
	}})
	if err != nil {
		return nil, fmt.Errorf("nothing was granted: %w", err)
	}
	grant := newPermissionGrant(response.Permissions, target.Cwd)
	grant.Write = slices.DeleteFunc(grant.Write, target.IsDenied) // a deeper write rule would override the deny rule
	if response.Scope != protocol.PermissionGrantScopeSession {
		response.Scope = protocol.PermissionGrantScopeTurn
	}
	call.GrantPermissions(response.Scope, target.PublicEnvironmentID(), grant)
	return tool.NewJSONResult(requestPermissionsResult{PermissionGrant: grant, Scope: response.Scope}), nil
}

// addEntries adds an entry to permissions for each of paths, and returns their absolute forms.
func addEntries(
	permissions *protocol.AdditionalFileSystemPermissions, cwd string, paths []string, access protocol.FileSystemAccessMode,
) (absolutePaths []string) {
	for _, path := range paths {
		path = fileio.MakeAbsolute(cwd, path)
		absolutePaths = append(absolutePaths, path)
		entry := protocol.FileSystemSandboxEntry{Access: access, Path: &protocol.FileSystemPathPath{Path: path}}
		permissions.Entries = append(permissions.Entries, entry)
	}
	return absolutePaths
}

// newPermissionGrant extracts the network and write access from granted. Read access needs no grant.
func newPermissionGrant(granted protocol.GrantedPermissionProfile, cwd string) approval.PermissionGrant {
	grant := approval.PermissionGrant{Network: granted.Network != nil && protocol.Deref(granted.Network.Enabled)}
	files := protocol.Deref(granted.FileSystem)
	paths := files.Write
	for _, entry := range files.Entries {
		if path, ok := entry.Path.(*protocol.FileSystemPathPath); ok && entry.Access == protocol.FileSystemAccessModeWrite {
			paths = append(paths, path.Path)
		}
	}
	for _, path := range paths {
		path = fileio.MakeAbsolute(cwd, path)
		if !slices.Contains(grant.Write, path) {
			grant.Write = append(grant.Write, path)
		}
	}
	return grant
}
