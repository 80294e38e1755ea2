<!-- Names bakdata's serde for large messages, so that Maven fetches it with all it needs. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>pmgate</groupId>
  <artifactId>test-large-message-serde</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>com.bakdata.kafka</groupId>
      <artifactId>large-message-serde</artifactId>
      <version>${serde.version}</version>
    </dependency>
    <!-- The serde leaves Kafka's client to its user. -->
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-clients</artifactId>
      <version>4.2.0</version>
    </dependency>
  </dependencies>
</project>
