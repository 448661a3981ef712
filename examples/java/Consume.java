// Prints each change of a record: `java -cp 'JARS/*' Consume.java BROKER [TOPIC]`, where the folder
// JARS has kafka-clients and jackson-databind with their dependencies.
import com.fasterxml.jackson.databind.ObjectMapper;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

public class Consume {
    public static void main(String[] args) throws Exception {
        var topic = args.length > 1 ? args[1] : "standpipe.events";
        Map<String, Object> config = Map.of(
                "bootstrap.servers", args[0],
                "group.id", topic + "-java",
                "auto.offset.reset", "earliest",
                "isolation.level", "read_committed"); // not the default
        var json = new ObjectMapper();
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(config, text, text)) {
            consumer.subscribe(List.of(topic));
            while (true) {
                for (var message : consumer.poll(Duration.ofSeconds(1))) {
                    // A tombstone follows each delete, and after compaction is all that is left of it.
                    if (message.value() == null) {
                        System.out.println("delete " + message.key());
                        continue;
                    }
                    var record = json.readTree(message.value()).path("record");
                    if (record.has("cid")) {
                        System.out.println("put " + message.key() + " " + record.get("cid").asText());
                    }
                }
            }
        }
    }
}
