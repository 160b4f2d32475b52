<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>widecol</groupId>
  <artifactId>peer-pig</artifactId>
  <version>1</version>
  <description>Pig, which takes HBase and Hadoop from the peer hbase.</description>
  <dependencies>
    <dependency><groupId>org.apache.pig</groupId><artifactId>pig</artifactId><version>0.18.0</version></dependency>
    <dependency><groupId>commons-collections</groupId><artifactId>commons-collections</artifactId><version>3.2.2</version></dependency>
  </dependencies>
</project>
