<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>widecol</groupId>
  <artifactId>peer-opentsdb</artifactId>
  <version>1</version>
  <description>OpenTSDB, with the client asynchbase.</description>
  <dependencies>
    <dependency><groupId>net.opentsdb</groupId><artifactId>opentsdb</artifactId><version>2.4.1</version></dependency>
  </dependencies>
</project>
