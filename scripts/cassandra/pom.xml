<!-- Names the server's jars for with-cassandra. Nothing is built. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>local</groupId>
  <artifactId>with-cassandra</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencyManagement>
    <dependencies>
      <dependency>
        <groupId>org.apache.cassandra</groupId>
        <artifactId>cassandra-parent</artifactId>
        <version>${cassandra.release}</version>
        <type>pom</type>
        <scope>import</scope>
      </dependency>
    </dependencies>
  </dependencyManagement>

  <dependencies>
    <dependency>
      <groupId>org.apache.cassandra</groupId>
      <artifactId>cassandra-all</artifactId>
      <version>${cassandra.release}</version>
    </dependency>
  </dependencies>

  <profiles>
    <!-- 4.1 needs the Java driver to start, but does not bring it. -->
    <profile>
      <id>4.1</id>
      <activation>
        <property>
          <name>cassandra.release</name>
          <value>4.1.10</value>
        </property>
      </activation>
      <dependencies>
        <dependency>
          <groupId>com.datastax.cassandra</groupId>
          <artifactId>cassandra-driver-core</artifactId>
          <version>3.11.0</version>
          <classifier>shaded</classifier>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
