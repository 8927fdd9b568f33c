package browser

import (
	"encoding/json"
	"time"

	"kproxy/e2e/internal/suite"
)

// On its pipes, the DevTools protocol is JSON objects that each end in a zero byte.
type command struct {
	ID        int    `json:"id"`
	SessionID string `json:"sessionId,omitempty"`
	Method    string `json:"method"`
	Params    params `json:"params"`
}

// params and result have the fields of every method that is used.
type params struct {
	URL        string    `json:"url,omitempty"`
	TargetID   string    `json:"targetId,omitempty"`
	Flatten    bool      `json:"flatten,omitempty"`
	Expression string    `json:"expression,omitempty"`
	Width      int       `json:"width,omitempty"`
	Height     int       `json:"height,omitempty"`
	Scale      int       `json:"deviceScaleFactor,omitempty"`
	Mobile     *bool     `json:"mobile,omitempty"`
	Features   []feature `json:"features,omitempty"`
}

type feature struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type result struct {
	TargetID, SessionID, ErrorText string
	Data                           []byte
	Result                         struct{ Value string }
	ExceptionDetails               json.RawMessage
}

// message is a command's reply, or with no ID an event.
type message struct {
	ID            int
	Result        result
	Method        string
	Params, Error json.RawMessage
}

func (tab *Tab) call(method string, p params) result {
	tab.t.Helper()
	tab.lastID++
	data, err := json.Marshal(command{tab.lastID, tab.session, method, p})
	tab.check(err)
	_, err = tab.commands.Write(append(data, 0))
	tab.check(err)
	for {
		if m := tab.receive(); m.ID == tab.lastID {
			if m.Error != nil {
				tab.t.Fatalf("%s: %s", method, m.Error)
			}
			return m.Result
		}
	}
}

// receive reads one message, and notes it if it is an event of interest.
func (tab *Tab) receive() (m message) {
	tab.t.Helper()
	tab.check(tab.replies.SetReadDeadline(time.Now().Add(suite.Patience)))
	data, err := tab.reader.ReadBytes(0)
	tab.check(err)
	tab.check(json.Unmarshal(data[:len(data)-1], &m))
	switch m.Method {
	case "Network.requestWillBeSent":
		var event struct {
			Type    string
			Request struct{ URL string }
		}
		tab.check(json.Unmarshal(m.Params, &event))
		tab.Requests = append(tab.Requests, event.Request.URL)
		if event.Type == "Document" {
			tab.Loads++
		}
	case "Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown", "Page.javascriptDialogOpening":
		tab.Complaints = append(tab.Complaints, string(m.Params))
	}
	return m
}

func (tab *Tab) check(err error) {
	tab.t.Helper()
	if err != nil {
		tab.t.Fatalf("talking to Chromium: %v", err)
	}
}
