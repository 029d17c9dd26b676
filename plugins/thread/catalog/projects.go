package catalog

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"time"

	"spindle/plugins/thread/request"
	"spindle/plugins/thread/store"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

const (
	kindProjectNotFound    = "projectNotFound"
	maxIdempotencyKeyBytes = 512
)

// projectKeys maps each idempotency key to the id of the project that it created, even after that project is deleted.
var projectKeys = store.Records[string]{Kind: "projectKey"}

// CheckProject fails if the project id does not exist. code is the JSON-RPC error code, which differs by method.
func CheckProject(tx *store.Tx, id string, code int64) error {
	if _, found := store.Projects.Get(tx, store.GlobalOwner, id); !found {
		return protocol.NewError(code, kindProjectNotFound, "project not found: %s", id)
	}
	return nil
}

func findProject(tx *store.Tx, id string) (protocol.Project, error) {
	project, found := store.Projects.Get(tx, store.GlobalOwner, id)
	if !found {
		return project, CheckProject(tx, id, protocol.CodeInvalidParams)
	}
	return addRecency(tx, project), nil
}

func addRecency(tx *store.Tx, project protocol.Project) protocol.Project {
	project.RecencyAt = nil
	if ms, found := tx.GetProjectRecency(project.ID); found {
		project.RecencyAt = new(ms / 1000)
	}
	return project
}

func (c *Catalog) notifyProject(id string, change protocol.ProjectChangeType) {
	sdk.Notify(c.plugin, sdk.ToAll, protocol.ProjectChangedEvent, protocol.ProjectChangedNotification{ProjectID: id, ChangeType: change})
}

func (c *Catalog) notifyThreadProject(threadID string, projectID *string) {
	sdk.Notify(c.plugin, sdk.ToAll, protocol.ThreadProjectUpdatedEvent, protocol.ThreadProjectUpdatedNotification{
		ThreadID: threadID, ProjectID: projectID,
	})
}

// normalizeProject trims the project's name and cleans the paths of its roots.
func normalizeProject(project *protocol.Project) (err error) {
	seen := map[string]bool{}
	for i, root := range project.Roots {
		path := filepath.Clean(root.Path)
		if seen[path] {
			return request.NewInvalidParamsError("duplicate project root: %s", path)
		}
		project.Roots[i].Path, seen[path] = path, true
	}
	project.Name, err = request.TrimText("project name", project.Name, maxNameBytes, request.NewInvalidParamsError)
	return err
}

// ListProjects serves project/list.
func (c *Catalog) ListProjects(
	ctx context.Context, _ *sdk.Call, params protocol.ProjectListParams,
) (response protocol.ProjectListResponse, err error) {
	if params.SortDirection != nil && params.SortKey == nil {
		return response, request.NewInvalidParamsError("sortDirection requires sortKey")
	}
	var all []protocol.Project
	err = c.durable.Read(ctx, func(tx *store.Tx) error {
		for _, project := range store.Projects.List(tx, store.GlobalOwner) {
			all = append(all, addRecency(tx, project))
		}
		return nil
	})
	if err != nil {
		return response, err
	}
	if protocol.Deref(params.SortKey) == protocol.ProjectSortKeyRecencyAt {
		sortByRecency(all, request.IsAscending(params.SortDirection, false))
	} else if !request.IsAscending(params.SortDirection, true) {
		slices.Reverse(all)
	}
	response.Data, response.NextCursor, err = request.Paginate(all, params.Cursor, params.Limit, "projects")
	return response, convertCursorError(err)
}

// sortByRecency sorts the projects that have no thread last, in both directions.
func sortByRecency(all []protocol.Project, oldestFirst bool) {
	rank := func(project protocol.Project) int64 {
		switch {
		case project.RecencyAt == nil:
			return store.MaxOrdinal
		case oldestFirst:
			return *project.RecencyAt
		}
		return -*project.RecencyAt
	}
	slices.SortStableFunc(all, func(a, b protocol.Project) int { return cmp.Compare(rank(a), rank(b)) })
}

// ReadProject serves project/read.
func (c *Catalog) ReadProject(
	ctx context.Context, _ *sdk.Call, params protocol.ProjectReadParams,
) (response protocol.ProjectReadResponse, err error) {
	err = c.durable.Read(ctx, func(tx *store.Tx) (err error) {
		response.Project, err = findProject(tx, params.ProjectID)
		return err
	})
	return response, err
}

// CreateProject serves project/create.
func (c *Catalog) CreateProject(
	ctx context.Context, call *sdk.Call, params protocol.ProjectCreateParams,
) (protocol.ProjectCreateResponse, error) {
	response, err := c.ImportProject(ctx, call, protocol.ProjectImportParams{
		IdempotencyKey: params.IdempotencyKey, Metadata: params.Metadata, Name: params.Name, Roots: params.Roots,
	})
	return protocol.ProjectCreateResponse(response), err
}

// ImportProject creates a project and assigns threads to it. A repeated idempotency key returns the existing project.
func (c *Catalog) ImportProject(
	ctx context.Context, _ *sdk.Call, params protocol.ProjectImportParams,
) (response protocol.ProjectImportResponse, err error) {
	now := time.Now().Unix()
	project := protocol.Project{
		ID: protocol.NewID(), Name: params.Name, Roots: params.Roots, Metadata: params.Metadata, CreatedAt: now, UpdatedAt: now,
	}
	if err := normalizeProject(&project); err != nil {
		return response, err
	}
	key, err := request.TrimText("idempotencyKey", params.IdempotencyKey, maxIdempotencyKeyBytes, request.NewInvalidParamsError)
	if err != nil {
		return response, err
	}
	for i := range params.Threads {
		params.Threads[i], err = c.threads.CheckStored(ctx, params.Threads[i], "projects", newUnknownThreadError)
		if err != nil {
			return response, err
		}
	}
	err = c.durable.Write(func(tx *store.Tx) (err error) {
		if id, used := projectKeys.Get(tx, store.GlobalOwner, key); used {
			response.Project, err = findProject(tx, id)
			if err != nil {
				return protocol.InvalidParams(kindProjectNotFound, "idempotency key refers to deleted project: %s", key)
			}
			return nil
		}
		projectKeys.Put(tx, store.GlobalOwner, key, project.ID)
		store.Projects.Append(tx, store.GlobalOwner, project.ID, project)
		assignProject(tx, params.Threads, &project.ID)
		response.Project = addRecency(tx, project)
		return nil
	})
	if err == nil && response.Project.ID == project.ID {
		c.notifyProject(project.ID, protocol.ProjectChangeTypeCreated)
		for _, id := range params.Threads {
			c.notifyThreadProject(id, &project.ID)
		}
	}
	return response, err
}

func assignProject(tx *store.Tx, threadIDs []string, projectID *string) {
	for _, id := range threadIDs {
		tx.EditThread(id, func(record *store.Thread) { record.ProjectID = projectID })
	}
}

// UpdateProject serves project/update.
func (c *Catalog) UpdateProject(
	_ context.Context, _ *sdk.Call, params protocol.ProjectUpdateParams,
) (response protocol.ProjectUpdateResponse, err error) {
	var changed bool
	err = c.durable.Write(func(tx *store.Tx) error {
		before, err := findProject(tx, params.ProjectID)
		if err != nil {
			return err
		}
		project := before
		if params.Name != nil {
			project.Name = *params.Name
		}
		if params.Roots != nil {
			project.Roots = params.Roots
		}
		if params.Metadata != nil {
			project.Metadata = params.Metadata
		}
		if err := normalizeProject(&project); err != nil {
			return err
		}
		changed = !request.IsSameJSON(project, before)
		if changed {
			project.UpdatedAt = time.Now().Unix()
			store.Projects.Put(tx, store.GlobalOwner, project.ID, project)
		}
		response.Project = project
		return nil
	})
	if err == nil && changed {
		c.notifyProject(params.ProjectID, protocol.ProjectChangeTypeUpdated)
	}
	return response, err
}

// MoveProject serves project/move.
func (c *Catalog) MoveProject(
	_ context.Context, _ *sdk.Call, params protocol.ProjectMoveParams,
) (response protocol.ProjectMoveResponse, err error) {
	if params.ProjectID == protocol.Deref(params.BeforeProjectID) {
		return response, request.NewInvalidParamsError("project %s cannot be moved before itself", params.ProjectID)
	}
	err = c.durable.Write(func(tx *store.Tx) error {
		if err := CheckProject(tx, params.ProjectID, protocol.CodeInvalidParams); err != nil {
			return err
		}
		order, found := moveBefore(store.Projects.ListNames(tx, store.GlobalOwner), params.ProjectID, params.BeforeProjectID)
		if !found {
			return protocol.InvalidParams(kindProjectNotFound, "before project not found: %s", *params.BeforeProjectID)
		}
		store.Projects.Reorder(tx, store.GlobalOwner, order)
		return nil
	})
	if err == nil {
		c.notifyProject(params.ProjectID, protocol.ProjectChangeTypeUpdated)
	}
	return response, err
}

// DeleteProject deletes a project, and leaves its threads without one.
func (c *Catalog) DeleteProject(
	_ context.Context, _ *sdk.Call, params protocol.ProjectDeleteParams,
) (response protocol.ProjectDeleteResponse, err error) {
	var members []string
	err = c.durable.Write(func(tx *store.Tx) error {
		deleted := store.Projects.Delete(tx, store.GlobalOwner, params.ProjectID)
		if !deleted {
			return CheckProject(tx, params.ProjectID, protocol.CodeInvalidParams)
		}
		members = tx.ListProjectThreads(params.ProjectID)
		assignProject(tx, members, nil)
		return nil
	})
	if err == nil {
		c.notifyProject(params.ProjectID, protocol.ProjectChangeTypeDeleted)
		for _, id := range members {
			c.notifyThreadProject(id, nil)
		}
	}
	return response, err
}
