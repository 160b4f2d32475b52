<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>widecol</groupId>
  <artifactId>peer-janusgraph</artifactId>
  <version>1</version>
  <description>JanusGraph, with its own shaded HBase client.</description>
  <dependencies>
    <dependency><groupId>org.janusgraph</groupId><artifactId>janusgraph-hbase</artifactId><version>1.1.0</version></dependency>
  </dependencies>
</project>
