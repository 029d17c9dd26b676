package prompt

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"spindle/internal/fileio"
	"spindle/plugins/turn/history"
	"spindle/plugins/turn/media"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

const maxSkillBytes = 1 << 20

// ConvertUserMessage returns message as a history item, followed by one for each skill that it selects or mentions.
// It calls emitWarning for each attachment that cannot be read.
func ConvertUserMessage(snapshot *turnconfig.Snapshot, message *protocol.ThreadItemUserMessage, emitWarning func(string)) []protocol.Raw {
	skills := slices.Concat(snapshot.Extensions.Skills, snapshot.Extensions.OnRequest)
	var parts []history.Part
	var selectedSkillPaths []string
	for index, input := range message.Content {
		switch input := input.(type) {
		case *protocol.UserInputText:
			parts = append(parts, history.NewTextPart(input.Text))
		case *protocol.UserInputImage:
			parts = append(parts, convertImageInput(index, input, emitWarning))
		case *protocol.UserInputLocalImage:
			parts = append(parts, loadLocalImage(snapshot.Thread.Settings.Cwd, input, emitWarning)...)
		case *protocol.UserInputMention:
			parts = append(parts, history.NewTextPart(fmt.Sprintf("[The user refers to %s: %s]", input.Name, input.Path)))
		case *protocol.UserInputSkill:
			selectedSkillPaths = append(selectedSkillPaths, input.Path)
			parts = append(parts, history.NewTextPart(describeSkillSelection(input, skills)))
		}
	}
	items := []protocol.Raw{history.NewMessage(history.RoleUser, parts...)}
	text := services.GetMessageText(message)
	for _, skill := range skills {
		if slices.Contains(selectedSkillPaths, skill.Path) || containsMention(text, "$"+skill.Name) {
			items = append(items, history.NewTextMessage(history.RoleUser, loadSkill(skill, emitWarning)))
		}
	}
	return items
}

func describeSkillSelection(input *protocol.UserInputSkill, skills []services.Skill) string {
	if !slices.ContainsFunc(skills, func(skill services.Skill) bool { return skill.Path == input.Path }) {
		return fmt.Sprintf("[The user chose the skill %s, which is not available.]", input.Name)
	}
	return fmt.Sprintf("[The user chose the skill %s.]", input.Name)
}

// containsMention reports whether text contains mention other than as the prefix of a longer name.
func containsMention(text, mention string) bool {
	for {
		_, rest, found := strings.Cut(text, mention)
		if !found {
			return false
		}
		next, _ := utf8.DecodeRuneInString(rest)
		if !unicode.IsLetter(next) && !unicode.IsDigit(next) && next != '-' && next != '_' {
			return true
		}
		text = rest
	}
}

func loadSkill(skill services.Skill, emitWarning func(string)) string {
	content, err := readAttachment(skill.Path, maxSkillBytes)
	if err == nil {
		content, err = fileio.DecodeText(content)
	}
	if err != nil {
		emitWarning(fmt.Sprintf("The skill %s cannot be read: %v", skill.Name, err))
		content = []byte("It cannot be read: " + err.Error())
	}
	return fmt.Sprintf("<skill name=%q path=%q>\n%s\n</skill>", skill.Name, skill.Path, content)
}

func loadLocalImage(cwd string, input *protocol.UserInputLocalImage, emitWarning func(string)) []history.Part {
	path := fileio.MakeAbsolute(cwd, input.Path)
	data, err := readAttachment(path, media.MaxFileBytes)
	var part history.Part
	if err == nil {
		part, err = media.NewImagePart(data)
	}
	if err != nil {
		return []history.Part{reportOmittedImage(path, err, emitWarning)}
	}
	part.Detail = input.Detail
	return []history.Part{history.NewTextPart("[Image: " + path + "]"), part}
}

func convertImageInput(index int, input *protocol.UserInputImage, emitWarning func(string)) history.Part {
	address, fileID := protocol.Deref(input.URL), protocol.Deref(input.FileID)
	part := history.NewImagePart("")
	if address != "" || fileID == "" {
		var err error
		part, err = media.NewImagePartFromURL(address)
		if err != nil {
			return reportOmittedImage(fmt.Sprintf("in input[%d]", index), err, emitWarning)
		}
	}
	part.FileID, part.Detail = fileID, input.Detail
	return part
}

// reportOmittedImage warns the client, and returns the text that the model receives instead of the image.
func reportOmittedImage(label string, cause error, emitWarning func(string)) history.Part {
	emitWarning(fmt.Sprintf("The image %s was omitted: %v", label, cause))
	return history.NewTextPart(fmt.Sprintf("[The user's image %s cannot be shown: %v]", label, cause))
}

// readAttachment reads a file that the user has chosen, so no sandbox applies.
func readAttachment(path string, maxBytes int64) ([]byte, error) {
	data, err := fileio.ReadRegular(path, maxBytes)
	switch {
	case errors.Is(err, fileio.ErrNotRegular):
		return nil, fmt.Errorf("%s is not a file", path)
	case errors.Is(err, fileio.ErrTooLarge):
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxBytes>>20)
	}
	return data, err
}
