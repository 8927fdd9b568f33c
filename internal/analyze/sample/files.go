package sample

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// partitionFolder is how a broker names one: TOPIC-N.
var partitionFolder = regexp.MustCompile(`^(.+)-(\d{1,9})$`)

// otherFiles are those that a broker keeps beside its segments, by extension.
var otherFiles = map[string]string{
	".index":     "an offset index",
	".timeindex": "a time index",
	".txnindex":  "a transaction index",
	".snapshot":  "a snapshot of producer state",
}

type segmentFile struct {
	path      string
	partition int32
	size      int64
}

// Files groups segment files by topic, going by their folders. A file from any
// other folder is a source of its own, and so is one that is no segment.
func Files(paths []string) []Source {
	var sources []Source
	seen := map[string]bool{}
	byTopic, places := map[string][]segmentFile{}, map[string]int{}
	for _, path := range paths {
		absolute, err := filepath.Abs(path)
		if err == nil && seen[absolute] {
			continue
		}
		seen[absolute] = true
		topic, partition, inTopic := parseFolder(filepath.Base(filepath.Dir(absolute)))
		info, statErr := os.Stat(path)
		if err = cmp.Or(err, statErr); err == nil {
			err = checkSegment(path, info)
		}
		switch {
		case err != nil:
			sources = append(sources, Source{Name: path, Read: func(context.Context, int) (Sample, error) {
				return Sample{}, withoutPath(err)
			}})
		case !inTopic:
			sources = append(sources, Source{Name: path, Bytes: info.Size(), Read: func(_ context.Context, limit int) (Sample, error) {
				return readFiles([]segmentFile{{path, partition, info.Size()}}, limit)
			}})
		default:
			if byTopic[topic] == nil {
				places[topic] = len(sources)
				sources = append(sources, Source{Name: topic, IsTopic: true, Read: func(_ context.Context, limit int) (Sample, error) {
					return readFiles(byTopic[topic], limit)
				}})
			}
			byTopic[topic] = append(byTopic[topic], segmentFile{path, partition, info.Size()})
			sources[places[topic]].Bytes += info.Size()
		}
	}
	return sources
}

func parseFolder(name string) (topic string, partition int32, ok bool) {
	m := partitionFolder.FindStringSubmatch(name)
	if m == nil || !topicName.MatchString(m[1]) {
		return "", 0, false
	}
	n, err := strconv.ParseInt(m[2], 10, 32)
	return m[1], int32(n), err == nil
}

// checkSegment names what a file is, if it is plainly not a segment.
func checkSegment(path string, info fs.FileInfo) error {
	switch kind := otherFiles[filepath.Ext(path)]; {
	case info.IsDir():
		return fmt.Errorf("this is a folder; name the segment files, as in %s", filepath.Join(path, segmentPattern(path)))
	case !info.Mode().IsRegular():
		return errors.New("this is a device or a pipe, not a segment file")
	case kind != "":
		return fmt.Errorf("this is %s, which holds no records; they are in the .log file beside it", kind)
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	head, err := io.ReadAll(io.LimitReader(f, headBytes))
	switch {
	case err != nil:
		return err
	case len(head) > 0 && !bytes.ContainsFunc(head, isBinary):
		return errors.New("this is text, not a segment; segments are the numbered .log files under the broker's log.dirs")
	case len(head) == headBytes && !looksLikeBatch(head) && !allZero(head):
		return errors.New("this is not a segment: it does not begin with a batch in format v0, v1 or v2")
	}
	return nil
}

// segmentPattern matches the segments in a partition's folder, or in log.dirs.
func segmentPattern(folder string) string {
	if _, _, ok := parseFolder(filepath.Base(folder)); ok {
		return "*.log"
	}
	return filepath.Join("*", "*.log")
}

// isBinary is true of the first byte of any real offset, and of none in text.
func isBinary(r rune) bool { return r < '\t' }

func readFiles(files []segmentFile, limit int) (Sample, error) {
	if !slices.ContainsFunc(files, func(f segmentFile) bool { return f.size > 0 }) {
		return Sample{}, ErrEmpty
	}
	s := Sample{Compression: Compression{Err: errors.New("segment files do not show it")}}
	for _, file := range files {
		s.Logs = append(s.Logs, Log{Bytes: file.size})
	}
	for i, file := range newestFirst(files) {
		room := s.room(limit, len(files)-i)
		if room == 0 {
			s.notef("the sample was full after %d of the %d files", i, len(files))
			break
		}
		batches, flaw, err := file.read(room)
		switch {
		case err != nil:
			s.flawf("%s cannot be read: %v", file.path, withoutPath(err))
			continue
		case len(batches) == 0 && flaw == "":
			s.notef("%s is empty", file.path)
			continue
		case len(batches) == 0:
			s.flawf("%s %s", file.path, flaw)
			continue
		case flaw != "":
			s.flawf("%s %s, and was read up to byte %d", file.path, flaw, len(batches))
		}
		s.Runs = append(s.Runs, Run{file.partition, batches})
	}
	if len(s.Runs) == 0 {
		return Sample{}, fmt.Errorf("no records: %s", strings.Join(s.Notes, "; "))
	}
	return s, nil
}

// newestFirst puts every partition's newest segment before any one's second
// newest. A segment is named for its first offset, padded with zeros.
func newestFirst(files []segmentFile) []segmentFile {
	files = slices.SortedStableFunc(slices.Values(files), func(a, b segmentFile) int {
		return cmp.Or(cmp.Compare(a.partition, b.partition), cmp.Compare(filepath.Base(b.path), filepath.Base(a.path)))
	})
	age, count := map[segmentFile]int{}, map[int32]int{}
	for _, f := range files {
		age[f] = count[f.partition]
		count[f.partition]++
	}
	slices.SortStableFunc(files, func(a, b segmentFile) int { return cmp.Compare(age[a], age[b]) })
	return files
}

func (s segmentFile) read(limit int) (batches []byte, flaw string, _ error) {
	f, err := os.Open(s.path)
	if err != nil {
		return nil, "", err
	}
	defer f.Close()
	return readSegment(f, s.size, limit)
}

// withoutPath is for errors that are shown beside the path anyway.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
