PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE IF NOT EXISTS "stockcas_stock" (
  sku TEXT NOT NULL PRIMARY KEY,
  available BIGINT NOT NULL,
  version BIGINT NOT NULL DEFAULT 0
) WITHOUT ROWID;
INSERT INTO stockcas_stock VALUES('007',8,1);
INSERT INTO stockcas_stock VALUES('CABLE',65,7);
INSERT INTO stockcas_stock VALUES('LAST',0,1);
INSERT INTO stockcas_stock VALUES('LIMITED',8,1);
INSERT INTO stockcas_stock VALUES('O''Brien "5\8" 100%',8,1);
INSERT INTO stockcas_stock VALUES('OVER',5,0);
INSERT INTO stockcas_stock VALUES('PHONE',101,8);
INSERT INTO stockcas_stock VALUES('RESEEDED',8,2);
INSERT INTO stockcas_stock VALUES('SOON',5,0);
INSERT INTO stockcas_stock VALUES('UNTOUCHED',9007199254740993,0);
INSERT INTO stockcas_stock VALUES('phone',8,1);
INSERT INTO stockcas_stock VALUES('~tilde',8,1);
INSERT INTO stockcas_stock VALUES('éééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééé',8,1);
INSERT INTO stockcas_stock VALUES('茶 壶',8,1);
CREATE TABLE IF NOT EXISTS "stockcas_orders" (
  id TEXT NOT NULL PRIMARY KEY,
  state VARCHAR(16) NOT NULL,
  buyer TEXT,
  created_at BIGINT NOT NULL,
  expires_at BIGINT
) WITHOUT ROWID;
INSERT INTO stockcas_orders VALUES('at-limit','sold','ann',1798273904601,NULL);
INSERT INTO stockcas_orders VALUES('before-reseed','sold',NULL,1798273904767,NULL);
INSERT INTO stockcas_orders VALUES('cancelled','cancelled',NULL,1798273902361,NULL);
INSERT INTO stockcas_orders VALUES('confirmed','sold',NULL,1798273902099,NULL);
INSERT INTO stockcas_orders VALUES('expired','expired',NULL,1798273902510,NULL);
INSERT INTO stockcas_orders VALUES('held','held','bob',1798273902230,1798360302316);
INSERT INTO stockcas_orders VALUES('overdue','held',NULL,1798273904918,1798273905918);
INSERT INTO stockcas_orders VALUES('part-refunded','sold',NULL,1798273903947,NULL);
INSERT INTO stockcas_orders VALUES('refunded','refunded',NULL,1798273903758,NULL);
INSERT INTO stockcas_orders VALUES('sold','sold','ann',1798273902028,NULL);
INSERT INTO stockcas_orders VALUES('tombstone','cancelled',NULL,1798273904188,NULL);
INSERT INTO stockcas_orders VALUES('订单 1','sold','Zoë',1798273904693,NULL);
CREATE TABLE IF NOT EXISTS "stockcas_movements" (
  id INTEGER PRIMARY KEY,
  sku TEXT NOT NULL,
  kind VARCHAR(16) NOT NULL,
  order_id TEXT,
  adjustment_id TEXT,
  delta BIGINT NOT NULL,
  balance BIGINT,
  created_at BIGINT NOT NULL
);
INSERT INTO stockcas_movements VALUES(1,'CABLE','sell','sold',NULL,-3,47,1798273902028);
INSERT INTO stockcas_movements VALUES(2,'PHONE','sell','sold',NULL,-2,98,1798273902028);
INSERT INTO stockcas_movements VALUES(3,'PHONE','hold','confirmed',NULL,-1,97,1798273902099);
INSERT INTO stockcas_movements VALUES(4,'PHONE','confirm','confirmed',NULL,0,97,1798273902153);
INSERT INTO stockcas_movements VALUES(5,'PHONE','hold','held',NULL,-3,94,1798273902230);
INSERT INTO stockcas_movements VALUES(6,'CABLE','hold','cancelled',NULL,-4,43,1798273902361);
INSERT INTO stockcas_movements VALUES(7,'CABLE','cancel','cancelled',NULL,4,47,1798273902414);
INSERT INTO stockcas_movements VALUES(8,'CABLE','hold','expired',NULL,-5,42,1798273902510);
INSERT INTO stockcas_movements VALUES(9,'CABLE','expire','expired',NULL,5,47,1798273903657);
INSERT INTO stockcas_movements VALUES(10,'PHONE','sell','refunded',NULL,-4,90,1798273903758);
INSERT INTO stockcas_movements VALUES(11,'PHONE','refund','refunded',NULL,4,94,1798273903844);
INSERT INTO stockcas_movements VALUES(12,'CABLE','sell','part-refunded',NULL,-2,45,1798273903947);
INSERT INTO stockcas_movements VALUES(13,'PHONE','sell','part-refunded',NULL,-5,89,1798273903947);
INSERT INTO stockcas_movements VALUES(14,'PHONE','refund','part-refunded','return-1',2,91,1798273904058);
INSERT INTO stockcas_movements VALUES(15,'CABLE','restock',NULL,'delivery-1',20,65,1798273904302);
INSERT INTO stockcas_movements VALUES(16,'PHONE','restock',NULL,'delivery-1',10,101,1798273904302);
INSERT INTO stockcas_movements VALUES(17,'LIMITED','sell','at-limit',NULL,-2,8,1798273904601);
INSERT INTO stockcas_movements VALUES(18,'007','sell','订单 1',NULL,-1,8,1798273904693);
INSERT INTO stockcas_movements VALUES(19,'O''Brien "5\8" 100%','sell','订单 1',NULL,-1,8,1798273904693);
INSERT INTO stockcas_movements VALUES(20,'phone','sell','订单 1',NULL,-1,8,1798273904693);
INSERT INTO stockcas_movements VALUES(21,'~tilde','sell','订单 1',NULL,-1,8,1798273904693);
INSERT INTO stockcas_movements VALUES(22,'éééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééé','sell','订单 1',NULL,-1,8,1798273904693);
INSERT INTO stockcas_movements VALUES(23,'茶 壶','sell','订单 1',NULL,-1,8,1798273904693);
INSERT INTO stockcas_movements VALUES(24,'RESEEDED','sell','before-reseed',NULL,-1,2,1798273904767);
INSERT INTO stockcas_movements VALUES(25,'RESEEDED','seed',NULL,NULL,6,8,1798273904820);
INSERT INTO stockcas_movements VALUES(26,'LAST','hold','overdue',NULL,-1,0,1798273904918);
CREATE TABLE IF NOT EXISTS "stockcas_adjustments" (
  kind VARCHAR(16) NOT NULL,
  id TEXT NOT NULL,
  content TEXT NOT NULL,
  PRIMARY KEY (kind, id)
) WITHOUT ROWID;
INSERT INTO stockcas_adjustments VALUES('refund','return-1',replace('part-refunded\nPHONE	2','\n',char(10)));
INSERT INTO stockcas_adjustments VALUES('restock','delivery-1',replace('\nCABLE	20\nPHONE	10','\n',char(10)));
CREATE TABLE IF NOT EXISTS "stockcas_rules" (
  sku TEXT NOT NULL PRIMARY KEY,
  per_buyer BIGINT,
  opens BIGINT,
  closes BIGINT
) WITHOUT ROWID;
INSERT INTO stockcas_rules VALUES('LIMITED',2,1577836800000,7226582400000);
INSERT INTO stockcas_rules VALUES('OVER',NULL,NULL,1577836800000);
INSERT INTO stockcas_rules VALUES('SOON',NULL,7226582400000,NULL);
CREATE TABLE IF NOT EXISTS "stockcas_schema" (
  version BIGINT NOT NULL PRIMARY KEY
) WITHOUT ROWID;
INSERT INTO stockcas_schema VALUES(1);
CREATE INDEX "stockcas_orders_buyer" ON "stockcas_orders" (buyer, created_at) WHERE buyer IS NOT NULL;
CREATE INDEX "stockcas_orders_expiry" ON "stockcas_orders" (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX "stockcas_movements_sku" ON "stockcas_movements" (sku, id);
CREATE INDEX "stockcas_movements_order" ON "stockcas_movements" (order_id, sku);
COMMIT;
