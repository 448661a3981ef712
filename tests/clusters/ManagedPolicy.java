import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.InvalidConfigurationException;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.AlterConfigPolicy;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Makes a real broker refuse settings as managed services do. A topic's name says which way. */
public class ManagedPolicy implements CreateTopicPolicy, AlterConfigPolicy {
    private static final Set<String> SERVERLESS =
        Set.of("max.message.bytes", "retention.bytes", "retention.ms", "compression.type");

    @Override
    public void validate(CreateTopicPolicy.RequestMetadata request) {
        request.configs().forEach((name, value) -> check(request.topic(), name, value, true));
    }

    @Override
    public void validate(AlterConfigPolicy.RequestMetadata request) {
        // Kafka also asks this policy about the settings of a topic that it is creating.
        boolean creating = StackWalker.getInstance()
            .walk(frames -> frames.anyMatch(frame -> frame.getMethodName().equals("createTopics")));
        String topic = request.resource().name();
        request.configs().forEach((name, value) -> check(topic, name, value, creating));
    }

    private static void check(String topic, String name, String value, boolean creating) {
        boolean usual = SERVERLESS.contains(name) || creating && name.equals("cleanup.policy");
        if (topic.startsWith("serverless") && !usual) {
            throw new InvalidConfigurationException(
                "Cannot alter " + name + ", only " + SERVERLESS + ".");
        }
        if (topic.startsWith("terse") && !usual) {
            throw new PolicyViolationException("Not allowed.");
        }
        if (topic.startsWith("minimums") && name.equals("segment.ms") && Long.parseLong(value) < 14400000) {
            throw new PolicyViolationException(
                "'" + name + "' of '" + value + "' is below the minimum of 14400000.");
        }
        if (topic.startsWith("small") && name.equals("max.message.bytes")) {
            throw new PolicyViolationException("'" + name + "' is above the maximum of 2097164.");
        }
        if (topic.startsWith("uncompacted") && value.equals("compact")) {
            throw new PolicyViolationException("Compaction is not offered.");
        }
    }

    @Override
    public void configure(Map<String, ?> configs) {}

    @Override
    public void close() {}
}
