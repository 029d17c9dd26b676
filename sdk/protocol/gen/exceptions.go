package main

// This file lists every deviation from the schema. An entry that no longer applies fails generation.

// rawTypes are not decoded: they are open-ended, or only passed through.
var rawTypes = []string{"Config", "McpElicitationSchema", "RequestId"}

// fieldTypes replaces the Go type of a field; %s stands for the schema's type.
// Optional marks the fields where absent and null mean different things.
var fieldTypes = map[string]string{
	"CommandExecOutputDeltaNotification.deltaBase64": "Base64",
	"FsReadFileResponse.dataBase64":                  "Base64",
	"ProcessOutputDeltaNotification.deltaBase64":     "Base64",

	"ProcessSpawnParams.outputBytesCap":           optional,
	"ProcessSpawnParams.timeoutMs":                optional,
	"ProviderSettingsPatchCustomGateway.envKey":   optional,
	"ThreadForkParams.serviceTier":                optional,
	"ThreadGoalSetParams.tokenBudget":             optional,
	"ThreadListParams.projectId":                  optional,
	"ThreadListParams.sectionId":                  optional,
	"ThreadMetadataGitInfoUpdateParams.branch":    optional,
	"ThreadMetadataGitInfoUpdateParams.originUrl": optional,
	"ThreadMetadataGitInfoUpdateParams.sha":       optional,
	"ThreadResumeParams.serviceTier":              optional,
	"ThreadSectionUpdateParams.appearance":        optional,
	"ThreadSettingsUpdateParams.serviceTier":      optional,
	"ThreadStartParams.serviceTier":               optional,
	"TurnSettingsUpdateParams.serviceTier":        optional,
	"TurnStartParams.serviceTier":                 optional,
}

const optional = "Optional[%s]"

// sparseTypes omit unset fields. MCP libraries reject null in MCP's types, and CommandExecResponse has extension
// fields that only a truncated response needs.
var sparseTypes = []string{"CommandExecResponse", "McpServerToolCallResponse", "Resource", "ResourceContent", "ResourceTemplate", "Tool"}

// defaultVariants names the variant that an object without a tag decodes as.
var defaultVariants = map[string]string{
	"DynamicToolSpec":          "function",
	"DynamicToolNamespaceTool": "function",
}

// experimentalNotifications are sent only to clients with the experimentalApi capability. An entry that ends in a
// slash is a prefix.
var experimentalNotifications = []string{
	"autoApprovalReview/strictReviewRequired",
	"mcpServer/event/stream/notification",
	"process/",
	"project/changed",
	"thread/environment/",
	"thread/prediction/updated",
	"thread/project/updated",
	"thread/queue/changed",
	"thread/readState/changed",
	"thread/realtime/",
	"thread/sample/textDelta",
	"thread/search/partial",
	"thread/settings/updated",
	"turn/moderationMetadata",
}
