package prompt

import (
	"cmp"
	"fmt"
	"strings"

	"spindle/plugins/turn/rules"
	"spindle/sdk/protocol"
)

// ReviewTask describes a code review.
type ReviewTask struct {
	Label   string // for the user
	Request string // for the model
}

// NewReviewTask validates target and returns its task.
func NewReviewTask(target protocol.ReviewTarget) (ReviewTask, error) {
	switch target := target.(type) {
	case *protocol.ReviewTargetBaseBranch:
		branch, err := requireText("branch", target.Branch)
		request := fmt.Sprintf(loadPrompt("review_branch"), rules.QuoteCommand([]string{branch}))
		return ReviewTask{Label: "changes against '" + branch + "'", Request: request}, err
	case *protocol.ReviewTargetCommit:
		sha, err := requireText("sha", target.Sha)
		label := fmt.Sprintf("commit %.7s", sha)
		if title := strings.TrimSpace(protocol.Deref(target.Title)); title != "" {
			label += ": " + title
		}
		return ReviewTask{Label: label, Request: fmt.Sprintf(loadPrompt("review_commit"), rules.QuoteCommand([]string{sha}))}, err
	case *protocol.ReviewTargetCustom:
		instructions, err := requireText("instructions", target.Instructions)
		return ReviewTask{Label: instructions, Request: instructions}, err
	}
	return ReviewTask{Label: "current changes", Request: loadPrompt("review_uncommitted")}, nil
}

// requireText trims value, and fails if the result is empty.
func requireText(field, value string) (string, error) {
	value = strings.TrimSpace(value)
	if value == "" {
		return "", protocol.InvalidRequest(protocol.KindInvalidParams, "%s must not be empty", field)
	}
	return value, nil
}

// GetReviewInstructions returns the system instructions of a review.
func GetReviewInstructions() string { return loadPrompt("review") }

// reviewReport is the JSON that the review instructions request.
type reviewReport struct {
	Findings []struct {
		Title    string `json:"title"`
		Body     string `json:"body"`
		Location struct {
			Path  string `json:"absolute_file_path"`
			Lines struct {
				Start int64 `json:"start"`
				End   int64 `json:"end"`
			} `json:"line_range"`
		} `json:"code_location"`
	} `json:"findings"`
	Explanation string `json:"overall_explanation"`
}

// FormatReview converts the reviewer's final message to the text format that clients parse.
// It returns a message that holds no report unchanged.
func FormatReview(message string) string {
	message = cmp.Or(strings.TrimSpace(message), "The reviewer gave no answer.")
	start, end := strings.Index(message, "{"), strings.LastIndex(message, "}")
	if start < 0 || end < start {
		return message
	}
	var report reviewReport
	if err := protocol.Unmarshal([]byte(message[start:end+1]), &report); err != nil {
		return message
	}
	blocks := []string{strings.TrimSpace(report.Explanation)}
	if len(report.Findings) == 1 {
		blocks = append(blocks, "Review comment:")
	} else if len(report.Findings) > 1 {
		blocks = append(blocks, "Full review comments:")
	}
	for _, finding := range report.Findings {
		path, lines := finding.Location.Path, finding.Location.Lines
		body := strings.ReplaceAll(strings.TrimSpace(finding.Body), "\n", "\n  ")
		blocks = append(blocks, fmt.Sprintf("- %s — %s:%d-%d\n  %s", finding.Title, path, lines.Start, lines.End, body))
	}
	return cmp.Or(strings.TrimSpace(strings.Join(blocks, "\n\n")), message)
}
