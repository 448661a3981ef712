// Prints each change of a record: `go run . BROKER [TOPIC]`.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"
)

type event struct {
	Type   string
	Record struct {
		Action, CID string
		Record      json.RawMessage
	}
}

func main() {
	if len(os.Args) < 2 {
		log.Fatal("usage: go run . BROKER [TOPIC]")
	}
	topic := "standpipe.events"
	if len(os.Args) > 2 {
		topic = os.Args[2]
	}
	client, err := kgo.NewClient(
		kgo.SeedBrokers(os.Args[1]),
		kgo.ConsumerGroup(topic+"-go"),
		kgo.ConsumeTopics(topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), // not the default
	)
	if err != nil {
		log.Fatal(err)
	}
	for {
		fetches := client.PollFetches(context.Background())
		fetches.EachError(func(_ string, _ int32, err error) { log.Print(err) })
		fetches.EachRecord(handle)
	}
}

func handle(message *kgo.Record) {
	// A tombstone follows each delete, and after compaction is all that is left of it.
	if message.Value == nil {
		fmt.Printf("delete %s\n", message.Key)
		return
	}
	var e event
	if err := json.Unmarshal(message.Value, &e); err != nil {
		log.Fatal(err)
	}
	if e.Type == "record" && e.Record.Action != "delete" {
		fmt.Printf("put %s %s\n", message.Key, e.Record.CID)
	}
}
